#include "cli/tty/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"

namespace cordon::cli {
namespace {

int OuterTerminal() {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (isatty(stream) != 0) return stream;
  }
  return STDIN_FILENO;
}

// Reading or changing the terminal from the background would stop us.
bool IsInForeground() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground < 0 || foreground == getpgrp();
}

}  // namespace

Terminal::Terminal(Fd master)
    : master_(std::move(master)),
      outer_(OuterTerminal()),
      exclusive_(isatty(STDIN_FILENO) != 0 && outer_ == STDOUT_FILENO) {
  termios settings{};
  // In the background, the settings are those of the shell's line editor.
  Check(tcgetattr(exclusive_ && IsInForeground() ? outer_ : *master_, &settings),
        "read the terminal's settings");
  if (!exclusive_) {
    settings.c_lflag &= ~ECHO;
    settings.c_oflag &= ~OPOST;
  }
  Check(tcsetattr(*master_, TCSANOW, &settings), "set up the sandbox's terminal");
  Check(fcntl(*master_, F_SETFL, O_NONBLOCK), "unblock the sandbox's terminal");
  CopySize();
  Resume();
  if (isatty(STDIN_FILENO) != 0) input_ = std::jthread([this] { BestEffort([this] { ForwardInput(); }); });
}

Terminal::~Terminal() { EndInput(); }

void Terminal::EndInput() {
  stop_.write = {};
  input_ = {};
  Yield();
}

void Terminal::ResetModes() const {
  // The main screen, a cursor, no reports of the mouse, focus or pastes, plain keys and plain text. Saving
  // the cursor first keeps it in place if this was the main screen all along.
  constexpr std::string_view kUsualModes =
      "\0337\033[?1047l\0338\033[?25h\033[?1000;1002;1003;1004;1006;2004l\033[<u\033[m";
  if (exclusive_ && master_) BestEffort([&] { WriteAll(outer_, kUsualModes, "to the terminal"); });
}

bool Terminal::HangUpIfGone() {
  if (isatty(outer_) != 0) return false;
  EndInput();
  master_ = {};
  return true;
}

void Terminal::CopySize() const {
  winsize size{};
  if (ioctl(outer_, TIOCGWINSZ, &size) == 0) ioctl(*master_, TIOCSWINSZ, &size);
}

void Terminal::Yield() {
  const std::scoped_lock lock(mutex_);
  if (const auto saved = std::exchange(saved_, std::nullopt)) tcsetattr(outer_, TCSANOW, &*saved);
}

void Terminal::Resume() {
  const std::scoped_lock lock(mutex_);
  termios settings{};
  if (!exclusive_ || saved_ || !IsInForeground() || tcgetattr(outer_, &settings) < 0) return;
  saved_ = settings;
  cfmakeraw(&settings);
  tcsetattr(outer_, TCSADRAIN, &settings);
}

void Terminal::ForwardInput() {
  const auto pause = [this] {
    return AwaitReadable(*stop_.read, Clock::now() + std::chrono::milliseconds(50));
  };
  std::array<char, 4096> buffer{};
  while (AwaitReadable(std::array{*stop_.read, STDIN_FILENO}) == STDIN_FILENO) {
    if (!IsInForeground()) {
      pause();
      continue;
    }
    Resume();  // `fg` sends no signal to a job that was running.
    const ssize_t size = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size < 0 || isatty(STDIN_FILENO) == 0) return;  // Hung up.
    // Nothing to read is Ctrl-D, on a terminal that does its own editing.
    for (std::string_view rest = size > 0 ? std::string_view(buffer.data(), size) : "\x04"; !rest.empty();) {
      const ssize_t written = write(*master_, rest.data(), rest.size());
      if (written < 0 && pause()) return;
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
}

}  // namespace cordon::cli
