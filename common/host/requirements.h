#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "common/host/config.h"
#include "common/sys/files.h"

// What Cordon needs of a host. The launcher relies on these and `cordon doctor` reports them; each throws
// with the fix if the host falls short.
namespace cordon::host {

// Returns the kernel's release.
std::string CheckKernel();

struct Runsc {
  fs::path path;
  std::string version;
  std::set<std::string, std::less<>> flags;  // What `runsc flags` lists, without the hyphen.
};
// Judges runsc by the flags that it has, since a version can be any text that its builder chose.
Runsc FindRunsc(const Config& config);

// Looks in the system's folders. `package` is the one to install if it is not there.
fs::path FindTool(std::string_view name, std::string_view package);

struct Cgroups {
  bool unified = false;  // Version 2.
  // For each of memory, pids, cpu and freezer: the folder in which runs' groups are made. The freezer is
  // always version 2's.
  std::map<std::string, fs::path> parents;
};
Cgroups FindCgroups();

std::optional<fs::path> FindProgram(std::string_view name, std::string_view search_path);

}  // namespace cordon::host
