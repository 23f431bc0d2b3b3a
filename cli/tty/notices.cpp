#include "cli/tty/notices.h"

#include <unistd.h>

#include <climits>

#include "cli/tty/output.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

constexpr std::chrono::seconds kStderrGrace{1};

Task<> GiveUpAfter(Clock::time_point deadline) { co_await client::WhenReadable(-1, deadline); }

// Draws a long job's progress on stderr, if that is a terminal.
void ShowProgress(std::string_view job, uint64_t done, uint64_t total) {
  constexpr uint64_t kWidth = 30;
  static const bool kHasTerminal = isatty(STDERR_FILENO) != 0;
  static std::optional<Clock::time_point> next;
  static bool is_drawn = false;
  if (!kHasTerminal) return;
  if (!next) next = After(std::chrono::milliseconds(200));  // A short job needs none.
  std::string text;
  if (done >= total) {
    text = std::exchange(is_drawn, false) ? "\r\033[K" : "";
    next.reset();
  } else if (Clock::now() >= *next) {
    text = fmt::format("\rcordon: {} [{:<{}}] {}%", job, std::string(done * kWidth / total, '#'), kWidth,
                       done * 100 / total);
    is_drawn = true;
    next = After(std::chrono::milliseconds(100));
  }
  if (!text.empty()) std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

client::Environment Notices::Environment() {
  client::Environment environment = OwnEnvironment();
  environment.on_notice = std::bind_front(&Notices::Add, this);
  environment.on_progress = ShowProgress;
  return environment;
}

void Notices::Add(const std::string& line) {
  const std::scoped_lock lock(adding_);
  const Clock::time_point deadline = pending_.empty() ? After(kStderrGrace) : Clock::now();
  if (pending_.size() < kMiB) pending_ += OwnLine(line);
  while (!is_held_ && !pending_.empty() && AwaitWritable(STDERR_FILENO, deadline)) {
    // A pipe that is writable takes this much without blocking.
    const ssize_t size = write(STDERR_FILENO, pending_.data(), std::min<size_t>(pending_.size(), PIPE_BUF));
    pending_.erase(0, size < 0 ? pending_.size() : size);
  }
}

Task<> Notices::Flush(bool patient) {
  if (pending_.empty()) co_return;
  const std::string text = std::exchange(pending_, {});
  const client::Sink errors = client::SinkTo(STDERR_FILENO);
  try {
    co_await Race(errors(text), GiveUpAfter(patient ? kNever : After(kStderrGrace)));
  } catch (const Error&) {
    co_return;  // There is nowhere left to say so.
  }
}

}  // namespace cordon::cli
