#include "launcher/host/mounts.h"

#include <sched.h>

#include "common/base/error.h"
#include "common/base/owned.h"

namespace cordon::launcher {

Fd NewMount(const char* type, const std::map<std::string, std::string>& options, uint64_t attributes) {
  const Fd system(Check(fsopen(type, FSOPEN_CLOEXEC), "open the file system type {}", type));
  for (const auto& [key, value] : options) {
    Check(value.empty() ? fsconfig(*system, FSCONFIG_SET_FLAG, key.c_str(), nullptr, 0)
                        : fsconfig(*system, FSCONFIG_SET_STRING, key.c_str(), value.c_str(), 0),
          "set the {} option {}", type, key);
  }
  Check(fsconfig(*system, FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "create a {} file system", type);
  return Fd(Check(fsmount(*system, FSMOUNT_CLOEXEC, static_cast<unsigned>(attributes)), "mount {}", type));
}

Fd CloneMount(int fd, std::string_view what) {
  return Fd(Check(open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE),
                  "mount {}", what));
}

Fd CloneBareMount(int mount) {
  // Reconfiguring a file system, even with no change, has the kernel forget its unused paths.
  fsconfig(*Fd(fspick(mount, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH)), FSCONFIG_CMD_RECONFIGURE, nullptr,
           nullptr, 0);
  return Fd(Check(open_tree(mount, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH), "copy a mount"));
}

int TryRestrictMount(int mount, uint64_t attributes, int user_namespace) {
  mount_attr change{.attr_set = attributes, .propagation = MS_PRIVATE};
  if (user_namespace >= 0) {
    change.attr_set |= MOUNT_ATTR_IDMAP;
    change.userns_fd = user_namespace;
  }
  return mount_setattr(mount, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0 ? errno : 0;
}

void InMountNamespace(int other, const std::function<void()>& step) {
  const Fd own = Open("/proc/self/ns/mnt", O_RDONLY);
  Check(setns(other, CLONE_NEWNS), "enter another mount namespace");
  const OnExit go_back([&] {
    if (setns(*own, CLONE_NEWNS) < 0) std::abort();  // Every path would be someone else's to choose.
  });
  step();
}

void AttachMount(int mount, const fs::path& target) {
  if (!fs::exists(target)) {
    const bool is_folder = S_ISDIR(StatusOf(mount).st_mode);
    fs::create_directories(is_folder ? target : target.parent_path());
    if (!is_folder) WriteFile(target, "");
  }
  Check(move_mount(mount, "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH), "mount on {}",
        target.native());
}

void BindReadOnly(const fs::path& source, const fs::path& target) {
  const Fd mount = CloneMount(*Open(source, O_PATH), source.native());
  if (const int error = TryRestrictMount(*mount, kInert | MOUNT_ATTR_RDONLY)) {
    Fail("make {} read-only: {}", source.native(), std::strerror(error));
  }
  AttachMount(*mount, target);
}

}  // namespace cordon::launcher
