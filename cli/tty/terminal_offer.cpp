#include "cli/tty/terminal_offer.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <re2/re2.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/unix_socket.h"

namespace cordon::cli {
namespace {

// A viewer that has stopped must not hold up the run.
constexpr std::chrono::seconds kViewerLimit{10};
constexpr size_t kLongestModeSequence = 64;

}  // namespace

TerminalOffer::TerminalOffer(int master, const fs::path& socket)
    : master_(Duplicate(master)), listener_(Listen(socket)) {
  winsize size{};
  if (ioctl(*master_, TIOCGWINSZ, &size) < 0 || size.ws_row == 0) size = {.ws_row = 24, .ws_col = 80};
  Check(ioctl(*master_, TIOCSWINSZ, &size), "size the sandbox's terminal");
}

Task<> TerminalOffer::Serve() {
  while (true) {
    const bool is_ready = co_await client::WhenReadable(*listener_);
    if (!is_ready) co_return;
    Fd viewer = Accept(*listener_);
    std::string greeting = "\033[m";
    for (const auto& [mode, sequence] : modes_) greeting += sequence;
    if (!viewer || PeerCredentials(*viewer).uid != geteuid() ||
        SendWithFds(*viewer, greeting, std::array{*master_}) < 0)
      continue;
    if (viewer_) shutdown(**viewer_, SHUT_RDWR);
    viewer_ = std::make_shared<Fd>(std::move(viewer));
  }
}

void TerminalOffer::NoteModes(std::string_view output) {
  static const RE2 kModes(R"(\x1b\[\?([0-9;]{1,40})([hl]))", RE2::Latin1);
  const std::string text = tail_.append(output);
  re2::StringPiece rest(text);
  for (std::string numbers, action; RE2::FindAndConsume(&rest, kModes, &numbers, &action);) {
    // The cursor, its keys, the other screen, and reports of the mouse, focus and pastes.
    for (const int mode : {1, 25, 1000, 1002, 1003, 1004, 1006, 1049, 2004}) {
      if (std::ranges::count(Split(numbers, ';'), std::to_string(mode)) > 0)
        modes_[mode] = fmt::format("\033[?{}{}", mode, action);
    }
  }
  tail_ = text.substr(text.size() - std::min(rest.size(), kLongestModeSequence));
}

Task<> TerminalOffer::Pass(std::string_view output) {
  NoteModes(output);
  const std::shared_ptr<Fd> viewer = viewer_;
  while (viewer && !output.empty()) {
    const ssize_t sent = send(**viewer, output.data(), output.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    output.remove_prefix(std::max<ssize_t>(sent, 0));
    if (sent >= 0) continue;
    std::array<pollfd, 1> writable{};
    writable[0] = {**viewer, POLLOUT, 0};
    const bool is_ready =
        co_await client::WhenReady(writable, errno == EAGAIN ? After(kViewerLimit) : Clock::now());
    if (is_ready && writable[0].revents == POLLOUT) continue;
    if (viewer_ == viewer) viewer_.reset();
    break;
  }
}

}  // namespace cordon::cli
