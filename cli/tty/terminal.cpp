#include "cli/tty/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>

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

unsigned ColumnsOf(int terminal) {
  winsize size{};
  ioctl(terminal, TIOCGWINSZ, &size);
  return size.ws_col;
}

}  // namespace

Terminal::Terminal(Fd master, TerminalOptions options)
    : options_(std::move(options)),
      master_(std::move(master)),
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
  if (!options_.is_running) Check(tcsetattr(*master_, TCSANOW, &settings), "set up the sandbox's terminal");
  Check(fcntl(*master_, F_SETFL, O_NONBLOCK), "unblock the sandbox's terminal");
  const unsigned columns = ColumnsOf(*master_);
  CopySize();
  is_newly_resized_ = options_.is_running && ColumnsOf(*master_) != columns;
  Resume();
  if (isatty(STDIN_FILENO) != 0) input_ = std::jthread([this] { BestEffort([this] { ForwardInput(); }); });
}

Terminal::~Terminal() { EndInput(); }

void Terminal::EndInput() {
  stop_.write = {};
  input_ = {};
  EndRedraw();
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

// Programs draw again only for a size that is new to them. A busy one may not look for a long time, so the
// other size stays until a key is pressed or that time is over.
void Terminal::Redraw() {
  const std::scoped_lock lock(redraw_mutex_);
  if (std::exchange(is_newly_resized_, false)) return;
  widener_ = {};
  winsize size{};
  if (ioctl(outer_, TIOCGWINSZ, &size) < 0 || size.ws_col < 2) return;
  --size.ws_col;
  ioctl(*master_, TIOCSWINSZ, &size);
  widener_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex own;
    std::unique_lock held(own);
    std::condition_variable_any().wait_for(held, stop, std::chrono::seconds(5), [] { return false; });
    CopySize();
  });
}

void Terminal::EndRedraw() {
  const std::scoped_lock lock(redraw_mutex_);
  widener_ = {};
}

// As a control character, or as either of the protocols that tell such keys apart sends it.
bool Terminal::IsMenuKey(std::string_view typed) const {
  const int key = static_cast<unsigned char>(options_.menu_key);
  return exclusive_ && key != 0 &&
         (typed == std::string(1, static_cast<char>(key & 0x1f)) || typed == fmt::format("\033[{};5u", key) ||
          typed == fmt::format("\033[27;5;{}~", key));
}

void Terminal::ShowMenu() {
  is_in_menu_ = true;
  const OnExit go_on([this] { is_in_menu_ = false; });
  std::this_thread::sleep_for(std::chrono::milliseconds(30));  // For output that is on its way.
  // Plain text in the usual character set, and plain keys.
  WriteAll(outer_, "\033[m\033(B\017\033[?2026l\033[>0u", "to the terminal");
  options_.on_menu(STDIN_FILENO, outer_);
  WriteAll(outer_, "\033[<u\r\n", "to the terminal");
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
    if (IsMenuKey({buffer.data(), static_cast<size_t>(size)})) {
      ShowMenu();
      Redraw();
      continue;
    }
    EndRedraw();
    // Nothing to read is Ctrl-D, on a terminal that does its own editing.
    for (std::string_view rest = size > 0 ? std::string_view(buffer.data(), size) : "\x04"; !rest.empty();) {
      const ssize_t written = write(*master_, rest.data(), rest.size());
      if (written < 0 && pause()) return;
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
}

}  // namespace cordon::cli
