#pragma once

#include <termios.h>

#include <mutex>
#include <thread>

#include "common/fd.h"
#include "common/owned.h"

namespace cordon::cli {

// Joins the caller's terminal to the sandbox's own. The sandbox never gets the caller's, into which it could
// type.
//
// When both stdin and stdout are the terminal, the caller's is made raw and the sandbox's does the editing
// and the signals. In a pipeline other programs share it, so it stays as it is and passes whole lines.
class Terminal : Immovable {
 public:
  explicit Terminal(Fd master);
  // Waits for the sandbox's side to close.
  ~Terminal();

  void CopySize() const;
  // Around a stop: give the terminal back to the shell, and take it again if we are in the foreground.
  void Yield();
  void Resume();

 private:
  void ForwardInput();

  Fd master_;
  int outer_;
  bool exclusive_;
  Pipe stop_ = MakePipe();
  std::mutex mutex_;
  std::optional<termios> saved_;  // While the caller's terminal is raw.
  std::jthread input_;
  std::jthread output_;
};

}  // namespace cordon::cli
