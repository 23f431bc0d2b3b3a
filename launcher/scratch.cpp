#include "launcher/scratch.h"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/error.h"
#include "common/process.h"
#include "common/units.h"
#include "launcher/mounts.h"

namespace cordon::launcher {
namespace {

void Format(const fs::path& mkfs, int image) {
  // Nothing here must survive a power cut, so there is no journal, and nothing is written that can be left
  // out.
  OutputOf({.path = mkfs,
            .arguments = {"-q", "-b", "4096", "-i", "8192", "-m", "0", "-O",
                          "^has_journal,^resize_inode,sparse_super2", "-E",
                          "lazy_itable_init=1,nodiscard,num_backup_sb=0", PathOf(3)},
            .descriptors = {kDevNull, kDevNull, kDevNull, image}});
}

// The device frees itself with its last user.
Fd AttachLoopDevice(int image) {
  const Fd control = Open("/dev/loop-control", O_RDWR);
  const loop_config config{.fd = static_cast<uint32_t>(image),
                           .block_size = 4096,
                           .info = {.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO}};
  for (int tries = 0;; ++tries) {
    const int number = Check(ioctl(*control, LOOP_CTL_GET_FREE), "find a free loop device");
    Fd device = Open(fmt::format("/dev/loop{}", number), O_RDWR);
    if (ioctl(*device, LOOP_CONFIGURE, &config) == 0) return device;
    if (errno != EBUSY || tries == 1000)
      Check(-1, "set up a loop device");  // EBUSY: another run was quicker.
  }
}

}  // namespace

Scratch::Scratch(const Context& context, uint64_t size, const RunIds& ids) {
  const Fd image = Open(context.instance.State(), O_TMPFILE | O_RDWR, 0600);
  Check(ftruncate(*image, static_cast<off_t>(size)), "make a scratch disk of {}", FormatSize(size));
  Format(context.mkfs, *image);
  const Fd device = AttachLoopDevice(*image);
  mount_ = NewMount("ext4",
                    {{"source", fs::read_symlink(PathOf(*device))}, {"nobarrier", ""}, {"noinit_itable", ""}},
                    kInert | MOUNT_ATTR_NOATIME);

  for (const auto& [name, mode] :
       {std::pair{"work", 0755}, {"home", 0700}, {"tmp", 01777}, {"var-tmp", 01777}}) {
    const fs::path folder = fs::path(PathOf(*mount_)) / name;
    MakeFolder(folder, mode);
    const uid_t owner = (mode & S_ISVTX) != 0 ? ids.sentry : ids.agent;
    Check(chown(folder.c_str(), owner, owner), "hand over the scratch folder {}", name);
  }
}

bool Scratch::IsFull() const {
  struct statvfs space{};
  Check(fstatvfs(*mount_, &space), "measure the scratch disk");
  // A write that does not fit may leave its whole size free.
  return space.f_bavail * space.f_frsize < std::min(2 * kMiB, space.f_blocks * space.f_frsize / 8) ||
         space.f_favail == 0;
}

}  // namespace cordon::launcher
