#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/workspace/folder.h"
#include "common/base/clock.h"

namespace cordon::client {

// Watches an in-place workspace for changes. gVisor's inotify sees only what is done inside, so these are
// passed on to the sandbox.
class HostWatch {
 public:
  explicit HostWatch(const fs::path& top);

  // Whether a folder is worth watching.
  static bool Wants(const std::string& path);
  void Add(const std::string& path);

  int fd() const { return *inotify_; }
  // Reads the events that have come.
  void Read();
  // When TakeChanged will have something.
  Clock::time_point next() const { return next_; }
  // The paths that have changed and then been left alone for a moment. A removal counts against the folder.
  std::vector<std::string> TakeChanged();

 private:
  void Note(const std::string& folder, uint32_t mask, const std::string& name);

  Folder top_;
  Fd inotify_;
  std::map<int, std::string> folders_;
  std::map<std::string, Clock::time_point> pending_;
  // Passing a change on makes an event too, which must not be passed on again.
  std::map<std::string, std::tuple<ino_t, int64_t, off_t>> passed_on_;
  Clock::time_point next_ = kNever;
};

}  // namespace cordon::client
