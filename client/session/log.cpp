#include "client/session/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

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
  const std::scoped_lock lock(mutex_);
  WriteAll(*file_, line, "the run's log");
  size_ += line.size();
  if (size_ - hole_ <= kKeptBytes + kMiB) return;
  hole_ = (size_ - kKeptBytes) / kMiB * kMiB;
  Check(fallocate(*file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(hole_)),
        "trim the run's log");
}

void ReadLines(int file, bool follow, const std::function<void(std::string_view)>& take) {
  std::string pending;
  std::array<char, 65536> buffer{};
  for (bool last = !follow;;) {
    const off_t at = lseek(file, 0, SEEK_CUR);
    if (lseek(file, at, SEEK_DATA) > at) pending = '\0';
    const auto size = Check(read(file, buffer.data(), buffer.size()), "read the run's file");
    if (size == 0 && last) return;
    if (size == 0) {
      last = !IsLocked(file);
      if (!last) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    const std::string text = std::exchange(pending, {}).append(buffer.data(), size);
    auto lines = Split(text, '\n');
    pending = lines.back();
    lines.pop_back();
    std::ranges::for_each(lines, take);
  }
}

}  // namespace cordon::client
