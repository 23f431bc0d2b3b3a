#include "common/host/requirements.h"

#include <linux/landlock.h>
#include <mntent.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/sys/process.h"

namespace cordon::host {
namespace {

constexpr std::string_view kRequiredRunscFlags = "dcache directfs ignore-cgroups overlay2 pod-init-config";

bool Lists(std::string_view list, char separator, std::string_view item) {
  return std::ranges::count(Split(Trim(list), separator), item) > 0;
}

std::string InstallCommand(std::string_view package) {
  for (const auto& [manager, verb] :
       {std::pair{"apt-get", "install"}, {"dnf", "install"}, {"zypper", "install"}, {"pacman", "-S"}}) {
    if (FindProgram(manager, kSystemPath)) return fmt::format("sudo {} {} {}", manager, verb, package);
  }
  return fmt::format("your distribution's {}", package);
}

// Only Debian's own is new enough. Ubuntu's is older, and most others have none.
std::string HowToGetRunsc() {
  const std::string system = fs::exists("/etc/os-release") ? ReadFile("/etc/os-release") : "";
  if (!Lists(system, '\n', "ID=debian"))
    return "take gVisor's own, from https://gvisor.dev/docs/user_guide/install";
  return InstallCommand(Lists(system, '\n', "VERSION_CODENAME=bookworm") ? "-t bookworm-backports runsc"
                                                                         : "runsc");
}

// This process's group in the version 1 hierarchy that has `controller`.
fs::path OwnGroup(std::string_view controller) {
  const std::string memberships = ReadFile("/proc/self/cgroup");
  for (const auto line : Split(memberships, '\n')) {
    const auto fields = Split(line, ':');
    if (fields.size() >= 3 && Lists(fields[1], ',', controller)) {
      return fs::path(std::string_view(fields[2].begin(), line.end())).relative_path();
    }
  }
  return {};
}

std::string AskRunsc(const fs::path& runsc, const std::string& question) {
  try {
    return OutputOf({.path = runsc, .arguments = {question}});
  } catch (const Error& error) {
    Fail(Code::kUnsupportedHost, "runsc does not work: {}; reinstall it: {}", Trim(error.what()),
         HowToGetRunsc());
  }
}

// A current runsc starts the Sentry from a folder beside itself, after it has taken the run's uid.
void CheckSidecars(const fs::path& runsc) {
  const fs::path sidecars = fs::canonical(runsc).parent_path() / "gvisor-bin";
  if (!fs::is_directory(sidecars)) return;
  for (fs::path folder = fs::canonical(sidecars); folder.has_relative_path(); folder = folder.parent_path()) {
    if ((fs::status(folder).permissions() & fs::perms::others_exec) != fs::perms::none) continue;
    Fail(Code::kUnsupportedHost,
         "a sandbox cannot reach {}, since {} is closed to other users; move runsc and gvisor-bin to "
         "/usr/local/bin",
         sidecars.native(), folder.native());
  }
}

}  // namespace

std::string CheckKernel() {
  utsname system{};
  Check(uname(&system), "read the kernel's version");
  if (strverscmp(system.release, "5.19") < 0) {
    Fail(Code::kUnsupportedHost,
         "Linux {} is too old; install 5.19 or later, which on Ubuntu 22.04 is linux-generic-hwe-22.04",
         system.release);
  }
  if (syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) < 1) {
    Fail(Code::kUnsupportedHost,
         "Landlock is off; add landlock to the lsm= list on the kernel's command line, and reboot");
  }
  if (!fs::exists("/dev/loop-control"))
    Fail(Code::kUnsupportedHost, "there are no loop devices; load them: sudo modprobe loop");
  if (Trim(ReadFile("/proc/sys/user/max_user_namespaces")) == "0") {
    Fail(Code::kUnsupportedHost,
         "user namespaces are off; turn them on: sudo sysctl user.max_user_namespaces=16384");
  }
  return system.release;
}

Runsc FindRunsc(const Config& config) {
  Runsc runsc{config.runsc.empty() ? FindProgram("runsc", kSystemPath).value_or("runsc")
                                   : fs::path(config.runsc)};
  if (!runsc.path.is_absolute() || !fs::exists(runsc.path)) {
    Fail(Code::kUnsupportedHost, "{} is not installed; {}install it: {}", runsc.path.native(),
         config.runsc.empty() ? "" : "correct `runsc` in the configuration, or remove that and ",
         HowToGetRunsc());
  }
  CheckSidecars(runsc.path);
  // "runsc version release-20240729.0" from upstream, "runsc version 0.0~20240729.0" from Debian.
  const std::string version = AskRunsc(runsc.path, "--version");
  runsc.version = Split(Split(version, '\n').front(), ' ').back();

  // Each flag starts a line, as in "  -dcache int".
  const std::string flags = AskRunsc(runsc.path, "flags");
  for (const auto line : Split(flags, '\n')) {
    if (line.starts_with("  -")) runsc.flags.emplace(line.substr(3, line.find_first_of(" \t", 3) - 3));
  }
  for (const auto flag : Split(kRequiredRunscFlags, ' ')) {
    if (!runsc.flags.contains(flag)) {
      Fail(Code::kUnsupportedHost, "runsc {} has no --{}; upgrade it: {}", runsc.version, flag,
           HowToGetRunsc());
    }
  }
  return runsc;
}

fs::path FindTool(std::string_view name, std::string_view package) {
  const auto path = FindProgram(name, kSystemPath);
  if (!path)
    Fail(Code::kUnsupportedHost, "{} is not installed; install it: {}", name, InstallCommand(package));
  return *path;
}

Cgroups FindCgroups() {
  const std::vector<std::string> needed = {"memory", "pids", "cpu"};
  Cgroups found;
  const Owned<FILE, endmntent> mounts(setmntent("/proc/self/mounts", "re"));
  if (!mounts) Check(-1, "open /proc/self/mounts");
  while (const mntent* mount = getmntent(mounts.get())) {
    const std::string_view type = mount->mnt_type;
    const fs::path top = mount->mnt_dir;
    if (type == "cgroup2") found.parents["freezer"] = top / "cordon";
    for (const auto& controller : needed) {
      if (type == "cgroup" && Lists(mount->mnt_opts, ',', controller)) {
        found.parents[controller] = top / OwnGroup(controller);
      } else if (type == "cgroup2" && Lists(ReadFile(top / "cgroup.controllers"), ' ', controller)) {
        // Not below our own group: in version 2, one that holds processes cannot hand controllers down.
        found.parents[controller] = top / "cordon";
        found.unified = true;
      }
    }
  }
  for (const auto& controller : needed) {
    if (found.parents.contains(controller)) continue;
    Fail(Code::kUnsupportedHost,
         "the {0} cgroup controller is missing; add cgroup_enable={0} to the kernel's command line, and "
         "reboot",
         controller);
  }
  if (!found.parents.contains("freezer")) {
    Fail(Code::kUnsupportedHost,
         "cgroup version 2 is not mounted, even beside version 1; mount it: sudo mkdir -p /run/cgroup2 && "
         "sudo mount -t cgroup2 none /run/cgroup2");
  }
  return found;
}

std::optional<fs::path> FindProgram(std::string_view name, std::string_view search_path) {
  for (const fs::path folder : Split(search_path, ':')) {
    // A relative entry would pick up whatever the current folder holds.
    fs::path path = folder / name;
    if (path.is_absolute() && access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path)) return path;
  }
  return std::nullopt;
}

}  // namespace cordon::host
