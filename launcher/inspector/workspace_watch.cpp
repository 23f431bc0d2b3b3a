#include "launcher/inspector/workspace_watch.h"

#include <dirent.h>
#include <sys/statvfs.h>

#include <condition_variable>
#include <functional>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::milliseconds kInterval{100};
constexpr int kMaxDepth = 512;

struct Space {
  int64_t used;
  int64_t available;
};

Space SpaceOf(int fd) {
  struct statvfs space{};
  Check(fstatvfs(fd, &space), "measure the workspace's file system");
  // An inode counts as a block, as there are only so many of those too.
  return {
      static_cast<int64_t>((space.f_blocks - space.f_bfree + space.f_files - space.f_ffree) * space.f_frsize),
      static_cast<int64_t>(space.f_bavail * space.f_frsize)};
}

uint64_t BytesOf(const struct stat& status) { return (status.st_blocks * 512) + (4 * kKiB); }

bool ChangedSince(const struct stat& status, timespec time) {
  return std::tie(status.st_ctim.tv_sec, status.st_ctim.tv_nsec) >= std::tie(time.tv_sec, time.tv_nsec);
}

// Is given the entry's folder, name and status. Returns whether to go on.
using Visitor = std::function<bool(int, const char*, const struct stat&)>;

// Never follows a link: the tree is the agent's, and we are root. Returns false if it did not see everything.
bool Walk(int parent, const char* name, const Visitor& visit, int depth = 0) {
  if (depth > kMaxDepth) return false;
  Fd opened(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const Owned<DIR, closedir> folder(opened ? fdopendir(opened.Release()) : nullptr);
  if (!folder) return true;  // Gone, or not the caller's.
  const int fd = dirfd(folder.get());
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view child = entry->d_name;
    struct stat status{};
    if (child == "." || child == ".." || fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
      continue;
    if (!visit(fd, entry->d_name, status)) return false;
    if (S_ISDIR(status.st_mode) && !Walk(fd, entry->d_name, visit, depth + 1)) return false;
  }
  return true;
}

}  // namespace

WorkspaceWatch::WorkspaceWatch(int workspace, uint64_t limit, const Cgroup& sandbox)
    : workspace_(workspace), limit_(limit), sandbox_(&sandbox) {
  clock_gettime(CLOCK_REALTIME_COARSE, &started_);  // The clock that stamps files.
  watcher_ = std::jthread([this](const std::stop_token& stop) { BestEffort([&] { Watch(stop); }); });
}

void WorkspaceWatch::Watch(const std::stop_token& stop) {
  const Space start = SpaceOf(workspace_);
  // On a nearly full disk, leave the host a tenth of what there is.
  const auto limit = std::min(static_cast<int64_t>(limit_), start.available / 10 * 9);
  int64_t suspicious = start.used + limit;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  while (!over_limit_ && !std::condition_variable_any().wait_for(lock, stop, kInterval,
                                                                 [&] { return stop.stop_requested(); })) {
    const int64_t used = SpaceOf(workspace_).used;
    if (used <= suspicious) continue;
    const auto written = static_cast<int64_t>(BytesChanged(stop) + BytesDeletedButOpen());
    over_limit_ = written > limit && !stop.stop_requested();
    suspicious = used + std::max(limit - written, limit / 20);
  }
}

uint64_t WorkspaceWatch::BytesChanged(const std::stop_token& stop) const {
  uint64_t bytes = 0;
  const bool whole =
      Walk(workspace_, ".", [&](int /*folder*/, const char* /*name*/, const struct stat& status) {
        if (ChangedSince(status, started_)) bytes += BytesOf(status);
        return bytes <= limit_ && !stop.stop_requested();
      });
  return whole ? bytes : limit_ + 1;
}

uint64_t WorkspaceWatch::BytesDeletedButOpen() const {
  const dev_t device = StatusOf(workspace_).st_dev;
  std::set<ino_t> seen;
  uint64_t bytes = 0;
  for (const pid_t pid : sandbox_->Processes()) {
    std::error_code gone;
    for (fs::directory_iterator fd(fmt::format("/proc/{}/fd", pid), gone); fd != end(fd);
         fd.increment(gone)) {
      struct stat status{};
      const bool deleted =
          stat(fd->path().c_str(), &status) == 0 && status.st_dev == device && status.st_nlink == 0;
      if (deleted && seen.insert(status.st_ino).second) bytes += BytesOf(status);
    }
  }
  return bytes;
}

void WorkspaceWatch::ClearSetgidFiles() const {
  Walk(workspace_, ".", [&](int folder, const char* name, const struct stat& status) {
    if (S_ISREG(status.st_mode) && (status.st_mode & S_ISGID) != 0 && ChangedSince(status, started_)) {
      BestEffort([&] {
        Check(fchmodat(folder, name, status.st_mode & ACCESSPERMS, AT_SYMLINK_NOFOLLOW),
              "clear a setgid bit");
      });
    }
    return true;
  });
}

}  // namespace cordon::launcher
