#pragma once

#include <set>
#include <string>

#include "common/host/instance.h"
#include "common/sys/files.h"

// What the host's packages installed outside /usr. Anyone can download that, so it holds none of the host's
// secrets. There is none on a host without dpkg.
namespace cordon::launcher {

inline constexpr const char* kDpkgFolder = "/var/lib/dpkg";

// Copies of the files in /etc that are still as their packages shipped them. All runs share them, until a
// package changes.
class PackagedFiles {
 public:
  explicit PackagedFiles(const Instance& instance);

  const fs::path& etc() const { return etc_; }

 private:
  fs::path etc_;
  Fd lock_;
};

// Such as /var/log. A package's scripts expect them.
std::set<std::string> PackagedFolders();
// The names of the folders that the host makes in /run at boot, for a service's own user or for everyone.
std::set<std::string> ServiceFolders();

}  // namespace cordon::launcher
