// The output of a detached run: a line for each piece, with its stream's number and its bytes in base64.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/sys/fd.h"

namespace cordon::client {

// Keeps only the last 16 MiB or so, by making a hole of the start.
class LogWriter {
 public:
  explicit LogWriter(Fd file) : file_(std::move(file)) {}

  void Write(int stream, std::string_view bytes);

 private:
  Fd file_;
  uint64_t size_ = 0;
  uint64_t hole_ = 0;
};

struct LogPiece {
  int stream = 0;  // 1 or 2.
  std::string bytes;
};

// Unset for the line at which earlier output was trimmed away.
std::optional<LogPiece> ParseLogLine(std::string_view line);

}  // namespace cordon::client
