#pragma once

#include <termios.h>

#include <mutex>
#include <thread>

#include "cli/tty/output_path.h"
#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::cli {

// Joins the caller's terminal to the sandbox's own. The sandbox never gets the caller's, into which it could
// type.
//
// When both stdin and stdout are the terminal, the caller's is made raw and the sandbox's does the editing
// and the signals. In a pipeline other programs share it, so it stays as it is and passes whole lines.
class Terminal : Immovable {
 public:
  Terminal(Fd master, OutputPath& output);
  // Passes on what the sandbox has written.
  ~Terminal();

  void CopySize() const;
  // If the caller's terminal has closed, closes the sandbox's, so that reading it fails as it would outside.
  void HangUpIfGone();
  // For when the command was killed, and so could not undo a full-screen program's modes itself.
  void ResetModesAtEnd() { resets_modes_ = true; }
  // Around a stop: give the terminal back to the shell, and take it again if we are in the foreground.
  void Yield();
  void Resume();

 private:
  void ForwardInput();

  Fd master_;
  int outer_;
  bool exclusive_;
  bool resets_modes_ = false;
  Pipe stop_ = MakePipe();
  Pipe hang_up_ = MakePipe();
  std::mutex mutex_;
  std::optional<termios> saved_;  // While the caller's terminal is raw.
  std::jthread input_;
  std::jthread output_;
};

}  // namespace cordon::cli
