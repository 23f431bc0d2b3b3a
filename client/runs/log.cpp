#include "client/runs/log.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr uint64_t kKeptBytes = 22 * kMiB;  // In base64.

}  // namespace

void LogWriter::Write(int stream, std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string line = fmt::format("{} {}\n", stream, Base64(bytes));
  WriteAll(*file_, line, "the run's log");
  size_ += line.size();
  if (size_ - hole_ <= kKeptBytes + kMiB) return;
  hole_ = (size_ - kKeptBytes) / kMiB * kMiB;
  Check(fallocate(*file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(hole_)),
        "trim the run's log");
}

std::optional<LogPiece> ParseLogLine(std::string_view line) {
  if (line.size() < 2 || line[1] != ' ' || line.contains('\0')) return std::nullopt;
  return LogPiece{line[0] == '2' ? STDERR_FILENO : STDOUT_FILENO, FromBase64(line.substr(2))};
}

}  // namespace cordon::client
