#include "client/workspace/host_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/stored/changes.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

constexpr std::chrono::milliseconds kQuietTime{40};
constexpr size_t kMostFolders = 20'000;  // The user's other programs need watches too.
constexpr size_t kMostPaths = 2000;

}  // namespace

HostWatch::HostWatch(const fs::path& top) : top_(top), inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

bool HostWatch::Wants(const std::string& path) {
  return !IsInGitDir(path) && !path.contains("node_modules") && !path.contains("site-packages");
}

void HostWatch::Add(const std::string& path) {
  if (!Wants(path) || folders_.size() >= kMostFolders) return;
  const Fd folder = top_.TryOpen(path, O_PATH | O_DIRECTORY);
  const int watch = inotify_add_watch(*inotify_, PathOf(*folder).c_str(),
                                      IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE);
  if (watch >= 0) folders_[watch] = path;
}

void HostWatch::Read() {
  std::array<char, 65536> buffer{};
  const ssize_t size = read(*inotify_, buffer.data(), buffer.size());
  inotify_event event{};
  for (size_t at = 0; std::cmp_less(at, size); at += sizeof event + event.len) {
    std::memcpy(&event, &buffer.at(at), sizeof event);
    if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
    if (const auto folder = folders_.find(event.wd); folder != folders_.end() && event.len > 0)
      Note(std::string(folder->second), event.mask, &buffer.at(at + sizeof event));
  }
}

void HostWatch::Note(const std::string& folder, uint32_t mask, const std::string& name) {
  const std::string path = (mask & (IN_DELETE | IN_MOVED_FROM)) != 0 ? folder : Below(folder, name);
  if (!Wants(path)) return;
  if ((mask & IN_ISDIR) != 0 && (mask & (IN_CREATE | IN_MOVED_TO)) != 0) {
    const auto add = [this](int /*folder*/, const std::string& below, std::vector<FolderEntry>& entries) {
      if (!Wants(below) || below.size() > PATH_MAX / 2 || folders_.size() >= kMostFolders) entries.clear();
      Add(below);
    };
    if (const Fd added = top_.TryOpen(path, O_PATH | O_DIRECTORY)) TreeWalk{add}.From(*added, path);
  }
  if (pending_.size() < kMostPaths || pending_.contains(path)) pending_[path] = After(kQuietTime);
  next_ = std::min(next_, After(kQuietTime));
}

std::vector<std::string> HostWatch::TakeChanged() {
  std::vector<std::string> changed;
  if (Clock::now() < next_) return changed;
  if (passed_on_.size() > 50 * kMostPaths) passed_on_.clear();
  std::erase_if(pending_, [&](const auto& entry) {
    const auto& [path, quiet_at] = entry;
    if (quiet_at > Clock::now()) return false;
    if (const Fd file = top_.TryOpen(path, O_PATH)) {
      const struct stat status = StatusOf(*file);
      const std::tuple stamp(status.st_ino, Nanoseconds(status.st_mtim), status.st_size);
      if (std::exchange(passed_on_[path], stamp) != stamp) changed.push_back(path);
    }
    return true;
  });
  next_ = pending_.empty() ? kNever : After(kQuietTime / 2);
  return changed;
}

}  // namespace cordon::client
