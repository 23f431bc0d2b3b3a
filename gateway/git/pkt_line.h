#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/error.h"

namespace cordon::gateway::git {

// Input that breaks git's protocol or the gateway's limits.
class Unreadable : public Error {
 public:
  using Error::Error;
};

inline constexpr std::string_view kFlush = "0000";

// One frame of git's protocol: four hex digits of length, which count themselves, and then the payload.
struct PktLine {
  bool is_flush = false;
  std::string_view payload;

  // Without the newline that a line of text may end in.
  std::string_view Text() const {
    return payload.ends_with('\n') ? payload.substr(0, payload.size() - 1) : payload;
  }
};

// Finds where a message ends in a stream of pkt-lines, and keeps none of it. It takes version 2's delimiters
// too.
class FlushFinder {
 public:
  // How much of the piece belongs to the message: all of it, unless the flush is in it.
  size_t Feed(std::string_view piece);
  bool has_found() const { return has_found_; }

 private:
  std::string prefix_;
  size_t unread_ = 0;
  bool has_found_ = false;
};

// Takes one off the front of `input`, unless it is not all there yet.
std::optional<PktLine> TakePktLine(std::string_view& input);
std::string ToPktLine(std::string_view payload);

}  // namespace cordon::gateway::git
