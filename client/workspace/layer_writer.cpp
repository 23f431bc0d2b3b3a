#include "client/workspace/layer_writer.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <ranges>

#include "client/workspace/parallel.h"
#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

constexpr uint64_t kEntryCost =
    32 * kKiB;  // For the progress: making a file takes as long as copying this much.

// A file that is written twice within one tick of the kernel's clock has the same stamp both times. Once the
// tick is over, a copy has every write that the stamp stands for.
void OutwaitClockTick(const std::vector<FolderUpdate>& updates) {
  using std::chrono::nanoseconds;
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / nanoseconds(1);
  int64_t wait = 0;
  for (const FolderUpdate& update : updates) {
    for (const auto& [name, stamp] : update.entries) {
      const int64_t tick = stamp.changed_ns % 1'000'000'000 == 0 ? 1'000'000'000 : 10'000'000;
      if (stamp.changed_ns <= now) wait = std::max(wait, stamp.changed_ns + tick - now);
    }
  }
  std::this_thread::sleep_for(nanoseconds(wait));
}

class LayerWriter {
 public:
  LayerWriter(const Environment& environment, const Folder& source, const Folder& target,
              const Covers& covers)
      : environment_(&environment), source_(&source), target_(&target), covers_(&covers) {}

  uint64_t Write(const std::vector<FolderUpdate>& updates) {
    for (const FolderUpdate& update : updates) {
      if (!update.path.empty()) Check(mkdirat(target_->fd(), update.path.c_str(), S_IRWXU), "store the base");
      for (const auto& [name, stamp] : update.entries) total_ += stamp.size + kEntryCost;
    }
    OutwaitClockTick(updates);
    InParallel(updates.size(), [&](size_t index) { Fill(updates[index]); });
    for (const auto& [first, other] : links_)
      Check(linkat(target_->fd(), first.c_str(), target_->fd(), other.c_str(), 0), "store the base");
    for (const FolderUpdate& update : updates | std::views::drop(1) | std::views::reverse)
      Check(fchmodat(target_->fd(), update.path.c_str(), update.mode & ALLPERMS, 0), "store the base");
    return bytes_ + (updates.size() * 4 * kKiB);
  }

 private:
  void Fill(const FolderUpdate& update) {
    const Fd from = source_->TryOpen(update.path, O_PATH | O_DIRECTORY);
    // Its files would keep their stamps if it were moved back, so later bases would lack them too.
    if (!from && !update.entries.empty())
      Fail(Code::kConflict, "{} was moved while the base was copied; try again", update.path);
    const Fd to = target_->Open(update.path, O_PATH | O_DIRECTORY);
    for (const auto& [name, stamp] : update.entries) {
      // What has gone since the survey gets a whiteout too.
      if (!S_ISDIR(stamp.mode) && (stamp.mode == 0 || !Store(*from, *to, Below(update.path, name), stamp)))
        Check(mknodat(*to, name.c_str(), S_IFCHR, 0), "store the base");
      const std::scoped_lock lock(mutex_);
      done_ += stamp.size + kEntryCost;
      if (environment_->on_progress) environment_->on_progress("copying the base", done_, total_);
    }
  }

  // Returns false if the file is no longer there.
  bool Store(int from, int to, const std::string& path, const Stamp& stamp) {
    const std::string name = LastName(path);
    if (S_ISLNK(stamp.mode)) {
      std::string link(PATH_MAX, '\0');
      return readlinkat(from, name.c_str(), link.data(), link.size() - 1) > 0 &&
             Check(symlinkat(link.c_str(), to, name.c_str()), "store the base") == 0;
    }
    if (stamp.kind == Stamp::Kind::kHidden || stamp.kind == Stamp::Kind::kReplaced) {
      const std::string content = stamp.kind == Stamp::Kind::kHidden ? "" : covers_->at(path).content;
      WriteAll(*Create(to, name, stamp), content, "the base");
      return true;
    }
    const Fd file(openat(from, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!file && errno != ENOENT && errno != ELOOP && errno != EBADF) Check(-1, "read {}", path);
    const struct stat status = file ? StatusOf(*file) : (struct stat){};
    if (!S_ISREG(status.st_mode)) return false;
    // It is never a link to the user's file: programs inside, such as gzip and git clone, would notice.
    if (status.st_nlink > 1 && IsStoredElsewhere(status, path)) return true;
    Copy(*file, status, *Create(to, name, stamp));
    return true;
  }

  static Fd Create(int folder, const std::string& name, const Stamp& stamp) {
    Fd file(
        Check(openat(folder, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "store the base"));
    Check(fchmod(*file, stamp.mode & ACCESSPERMS), "store the base");
    return file;
  }

  bool IsStoredElsewhere(const struct stat& status, const std::string& path) {
    const std::scoped_lock lock(mutex_);
    const auto [first, is_new] = linked_.try_emplace({status.st_dev, status.st_ino}, path);
    if (!is_new) links_.emplace_back(first->second, path);
    return !is_new;
  }

  void Copy(int from, const struct stat& status, int to) {
    if (!has_reflinks_ || ioctl(to, FICLONE, from) < 0) {
      has_reflinks_ = false;
      CopyExtent({from, 0, static_cast<uint64_t>(status.st_size)}, to, 0);
      if (lseek(to, 0, SEEK_CUR) < status.st_size) Check(ftruncate(to, status.st_size), "store the base");
    }
    bytes_ += status.st_blocks * 512;
    const std::array times = {status.st_atim, status.st_mtim};
    Check(futimens(to, times.data()), "store the base");
  }

  const Environment* environment_;
  const Folder* source_;
  const Folder* target_;
  const Covers* covers_;
  std::atomic<bool> has_reflinks_ = true;
  std::atomic<uint64_t> bytes_ = 0;
  uint64_t total_ = 0;
  std::mutex mutex_;  // For the rest.
  uint64_t done_ = 0;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
  std::vector<std::pair<std::string, std::string>> links_;
};

}  // namespace

uint64_t WriteLayer(const Environment& environment, const Folder& source, const Folder& target,
                    const std::vector<FolderUpdate>& updates, const Covers& covers) {
  return LayerWriter(environment, source, target, covers).Write(updates);
}

}  // namespace cordon::client
