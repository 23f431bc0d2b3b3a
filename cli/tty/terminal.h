#pragma once

#include <termios.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::cli {

struct TerminalOptions {
  bool is_used = true;
  bool is_running = false;  // A program has set up the sandbox's terminal already.
  char menu_key = 0;        // With Ctrl, this is ours and not the command's.
  // Called for it on the thread that reads keys, with the caller's terminal to read from and to write to.
  std::function<void(int keys, int screen)> on_menu;
};

// Joins the caller's terminal to the sandbox's own. The sandbox never gets the caller's, into which it could
// type.
//
// When both stdin and stdout are the terminal, the caller's is made raw and the sandbox's does the editing
// and the signals. In a pipeline other programs share it, so it stays as it is and passes whole lines.
class Terminal : Immovable {
 public:
  Terminal(Fd master, TerminalOptions options);
  ~Terminal();

  // The caller's terminal, to which the command's output goes.
  int outer() const { return outer_; }
  void CopySize() const;
  // Has the command draw its screen again.
  void Redraw();
  // While it is, the command's output must wait, or it could change the question.
  bool IsInMenu() const { return is_in_menu_; }
  // If the caller's terminal has closed, closes our side of the sandbox's, so that reading it fails as it
  // would outside. Returns whether it had.
  bool HangUpIfGone();
  // Stops reading keys, and gives the terminal its own settings back.
  void EndInput();
  // Undoes a full-screen program's modes.
  void ResetModes() const;
  // Around a stop: give the terminal back to the shell, and take it again if we are in the foreground.
  void Yield();
  void Resume();

 private:
  void ForwardInput();
  void EndRedraw();
  bool IsMenuKey(std::string_view typed) const;
  void ShowMenu();

  TerminalOptions options_;
  std::atomic<bool> is_in_menu_ = false;
  Fd master_;
  int outer_;
  bool exclusive_;
  Pipe stop_ = MakePipe();
  std::mutex mutex_;
  std::mutex redraw_mutex_;
  bool is_newly_resized_ = false;  // The command draws again for that alone.
  std::optional<termios> saved_;   // While the caller's terminal is raw.
  std::jthread widener_;           // Undoes what Redraw did.
  std::jthread input_;
};

}  // namespace cordon::cli
