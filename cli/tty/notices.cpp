#include "cli/tty/notices.h"

#include <unistd.h>

#include <climits>

#include "cli/tty/output.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

constexpr std::chrono::seconds kStderrGrace{1};

Task<> GiveUpAfter(Clock::time_point deadline) { co_await client::WhenReadable(-1, deadline); }

}  // namespace

client::Environment Notices::Environment() {
  client::Environment environment = OwnEnvironment();
  environment.on_notice = std::bind_front(&Notices::Add, this);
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
