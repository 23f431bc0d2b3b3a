#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::client {

// The output of a detached run: a line for each piece, with its stream's number and its bytes in base64. Only
// the last 16 MiB or so are kept, by making a hole of the start.
class LogWriter : Immovable {
 public:
  explicit LogWriter(Fd file) : file_(std::move(file)) {}

  void Write(int stream, std::string_view bytes);

 private:
  std::mutex mutex_;
  Fd file_;
  uint64_t size_ = 0;
  uint64_t hole_ = 0;
};

// Gives each whole line of a file to `take`. If it is to follow, it goes on until the writer's lock has gone.
void ReadLines(int file, bool follow, const std::function<void(std::string_view)>& take);

}  // namespace cordon::client
