#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/host/async_io.h"

namespace cordon::cli {

// Passes what a program needs to draw on a terminal, and drops every other escape sequence: those could set
// the clipboard, open files, or have the terminal type out its title or its screen. It passes only whole
// sequences and characters, so no two pieces can join into one that it has not seen.
class EscapeFilter {
 public:
  std::string Feed(std::string_view piece);

 private:
  enum class State : uint8_t { kText, kCharacter, kEscape, kControlSequence, kString, kStringEscape };

  void TakeText(char byte, std::string& passed);
  void TakeCharacter(char byte, std::string& passed);
  void TakeSequence(char byte, std::string& passed);
  void TakeString(char byte, std::string& passed);
  void Enter(State state, char first);

  State state_ = State::kText;
  std::string pending_;
  bool is_spoilt_ = false;  // The string is too long, or holds a control character.
};

// Like SinkTo, with that filter if the descriptor is a terminal.
client::Sink SafeSinkTo(int fd);

}  // namespace cordon::cli
