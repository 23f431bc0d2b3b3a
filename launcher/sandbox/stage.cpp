#include "launcher/sandbox/stage.h"

#include <mntent.h>
#include <sched.h>

#include "common/base/error.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {

fs::path Stage::PathFor(const Instance& instance) { return fs::canonical(instance.Runtime()) / "stage"; }

Stage::Stage(const Instance& instance) : path_(PathFor(instance)) {
  Check(unshare(CLONE_NEWNS), "make a mount namespace");
  Check(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep the run's mounts to itself");
  AttachMount(*NewMount("tmpfs", {{"size", "32m"}, {"mode", "755"}}), path_);
  for (const char* name : {"own", "shared"}) {
    AttachMount(*NewMount("tmpfs", {{"size", "64k"}, {"mode", "755"}}), path_ / name);
    Check(mount(nullptr, (path_ / name).c_str(), nullptr, MS_SHARED, nullptr),
          "let mounts reach the sandbox");
  }
}

std::string Stage::ShowOwn(int mount, const std::string& name) const {
  AttachMount(mount, path_ / "own" / name);
  return fs::path(guest::kOwnMounts) / name;
}

std::string Stage::ShowShared(int mount, const std::string& name) const {
  AttachMount(mount, path_ / "shared" / name);
  return fs::path(guest::kSharedMounts) / name;
}

void Stage::RefuseMountsBelow(const fs::path& folder, std::string_view what) {
  const Owned<FILE, endmntent> mounts(setmntent("/proc/self/mounts", "re"));
  if (!mounts) Check(-1, "open /proc/self/mounts");
  while (const mntent* mount = getmntent(mounts.get())) {
    if (mount->mnt_dir == folder || !IsWithin(mount->mnt_dir, folder)) continue;
    Fail("{} has something mounted below it, at {}; use a folder without, or for a workspace --in-place",
         what, fs::path(mount->mnt_dir).lexically_relative(folder).native());
  }
}

}  // namespace cordon::launcher
