#include "cli/tty/output_path.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/tty/output.h"
#include "common/base/error.h"

namespace cordon::cli {

OutputPath::OutputPath(const Policy& policy, LogWriter* log, std::function<void(const std::string&)> stop)
    : stops_(policy.output.live == "stop"), limit_(policy.limits.output), log_(log), stop_(std::move(stop)) {
  if (log || policy.output.live != "pass")
    shapes_ = std::make_shared<CredentialShapes>(policy.output.patterns);
}

void OutputPath::Deliver(int to, std::string_view bytes) {
  log_ ? log_->Write(to, bytes) : WriteAll(to, bytes, "the command's output");
}

void OutputPath::Take(std::string_view bytes, OutputFilter& filter, int to) {
  const uint64_t before = total_.fetch_add(bytes.size());
  const std::string_view piece = limit_ ? bytes.substr(0, *limit_ - std::min(before, *limit_)) : bytes;
  Deliver(to, shapes_ ? filter.Feed(piece) : piece);
  const bool found = stops_ && filter.HasFound();
  if ((!found && piece.size() == bytes.size()) || stopped_.exchange(true)) return;
  stop_(found ? "the output filter, which saw a credential"
              : fmt::format("the limit of {} on its output; raise it with --output", FormatSize(*limit_)));
}

bool OutputPath::Pump(int from, int to, int quit) {
  std::array<char, 64 * kKiB> buffer;
  OutputFilter filter(shapes_);
  const bool is_interactive = shapes_ && !log_ && isatty(to) != 0;
  try {
    while (true) {
      // A person must see a prompt, though its line has not ended.
      if (is_interactive && !AwaitReadable(from, Clock::now() + std::chrono::milliseconds(30)))
        Deliver(to, filter.Flush());
      const ssize_t size =
          AwaitReadable(std::array{from, quit}) == from ? read(from, buffer.data(), buffer.size()) : 0;
      if (size < 0 && errno == EAGAIN) continue;
      if (size <= 0) break;
      if (stopped_) continue;  // The run is ending, and must not be held up.
      Take({buffer.data(), static_cast<size_t>(size)}, filter, to);
    }
    Deliver(to, filter.Flush());
  } catch (const Error& error) {
    if (errno == EPIPE) return true;
    Say(error.what());
    return false;
  }
  return true;
}

}  // namespace cordon::cli
