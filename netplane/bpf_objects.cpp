#include "netplane/bpf_objects.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include <utility>

#include <bpf/bpf.h>

#include "common/base/error.h"

namespace cordon::netplane {

fs::path PinFolder(const fs::path& bpf_mount) {
  fs::create_directories(bpf_mount);
  struct statfs system{};
  Check(statfs(bpf_mount.c_str(), &system), "stat {}", bpf_mount.native());
  if (std::cmp_not_equal(system.f_type, BPF_FS_MAGIC)) {
    Check(mount("bpf", bpf_mount.c_str(), "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700"),
          "mount a BPF file system on {}", bpf_mount.native());
  }
  MakeFolder(bpf_mount / "cordon", 0700);
  return bpf_mount / "cordon";
}

// Not with bpf_object__pin, which would change every dot in the folder's path.
void Pin(int object, const fs::path& path) {
  fs::remove(path);
  Check(bpf_obj_pin(object, path.c_str()), "pin {}", path.native());
}

Ring::Ring(int map)
    : ring_(ring_buffer__new(
          map,
          [](void* self, void* bytes, size_t /*size*/) {
            static_cast<Ring*>(self)->take_(bytes);
            return 0;
          },
          this, nullptr)) {
  if (!ring_) Check(-1, "open a BPF ring buffer");
}

}  // namespace cordon::netplane
