#include "launcher/sandbox/scratch.h"

#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/units.h"
#include "common/policy/policy.h"
#include "common/sys/privileges.h"
#include "common/sys/process.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

void Format(const fs::path& mkfs, int image) {
  // e2fsck can do what a journal would after a power cut, so there is none, and nothing is written that can
  // be left out.
  OutputOf({.path = mkfs,
            .arguments = {"-q", "-b", "4096", "-i", "8192", "-m", "0", "-O",
                          "^has_journal,^resize_inode,sparse_super2", "-E",
                          "lazy_itable_init=1,nodiscard,num_backup_sb=0", PathOf(3)},
            .descriptors = {kDevNull, kDevNull, kDevNull, image}});
}

Fd OpenLoopDevice(int number) {
  const fs::path path = fmt::format("/dev/loop{}", number);
  if (fs::exists(path)) return Open(path, O_RDWR);
  // A container's /dev has only the devices that there were when it started. The kernel's own has all.
  const Fd devices = NewMount("devtmpfs", {}, MOUNT_ATTR_NOSUID);
  return Open(PathOf(*devices) / path.filename(), O_RDWR);
}

// The device frees itself with its last user.
Fd AttachLoopDevice(int image) {
  const Fd control = Open("/dev/loop-control", O_RDWR);
  const loop_config config{.fd = static_cast<uint32_t>(image),
                           .block_size = 4096,
                           .info = {.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO}};
  for (int tries = 0;; ++tries) {
    const int number = Check(ioctl(*control, LOOP_CTL_GET_FREE), "find a free loop device");
    Fd device = OpenLoopDevice(number);
    if (ioctl(*device, LOOP_CONFIGURE, &config) == 0) return device;
    if (errno != EBUSY || tries == 1000)
      Check(-1, "set up a loop device");  // EBUSY: another run was quicker.
  }
}

}  // namespace

void Scratch::Mount(uint64_t attributes) {
  const Fd device = AttachLoopDevice(*image_);
  device_name_ = fs::read_symlink(PathOf(*device)).filename();
  AttachMount(*NewMount("ext4", {{"source", PathOf(*device)}, {"nobarrier", ""}, {"noinit_itable", ""}},
                        kInert | MOUNT_ATTR_NOATIME | attributes),
              path_);
}

Scratch::Scratch(const fs::path& image, uid_t checker, fs::path mount_point)
    : image_(Open(image, O_RDWR)), path_(std::move(mount_point)) {
  // The lock is held for as long as a loop device has the file, so this waits for the dead run's mount to go.
  if (!TryLock(*image_, LOCK_EX, After(std::chrono::minutes(1))))
    Fail(Code::kNoAnswer, "the crashed run's disk is still mounted");
  // e2fsck reads what the agent wrote, so it gets this file and no other right.
  Check(fchown(*image_, checker, checker), "hand over the run's disk");
  const OnExit take_back([this] { std::ignore = fchown(*image_, 0, 0); });
  const int status = Spawn({.path = host::FindTool("e2fsck", "e2fsprogs"),
                            .arguments = {"-y", PathOf(3)},
                            .descriptors = {kDevNull, kDevNull, kDevNull, *image_},
                            .prepare = [checker] { BecomeUnprivileged(checker); }})
                         .Wait();
  if (status > 2) {
    Fail(Code::kToolFailed, "the disk with the run's changes is beyond repair (e2fsck ended with {})",
         status);
  }
  Mount(MOUNT_ATTR_RDONLY);
}

// The device keeps its settings for whoever has it next.
Scratch::~Scratch() {
  if (former_queue_depth_) BestEffort([this] { WriteSetting(QueueDepthFile(), *former_queue_depth_); });
}

fs::path Scratch::QueueDepthFile() const {
  return fs::path("/sys/block") / device_name_ / "queue/nr_requests";
}

void Scratch::ShareBandwidth() {
  if (former_queue_depth_) return;
  former_queue_depth_ = ReadFile(QueueDepthFile());
  WriteSetting(QueueDepthFile(), "4");
}

void Scratch::LimitTo(uint64_t bytes) const {
  struct statvfs space{};
  Check(statvfs(path_.c_str(), &space), "measure the scratch disk");
  const uint64_t withheld = space.f_bfree - std::min(space.f_bfree, bytes / space.f_frsize);
  WriteSetting(fs::path("/sys/fs/ext4") / device_name_ / "reserved_clusters", std::to_string(withheld));
}

void Scratch::Keep(const fs::path& image) const {
  Check(linkat(AT_FDCWD, PathOf(*image_).c_str(), AT_FDCWD, image.c_str(), AT_SYMLINK_FOLLOW),
        "name the scratch disk");
}

Scratch::Scratch(const Context& context, uint64_t size, const RunIds& ids, fs::path mount_point)
    : image_(Open(context.instance.State(), O_TMPFILE | O_RDWR, 0600)),
      host_folder_(context.instance.State()),
      path_(std::move(mount_point)) {
  Check(ftruncate(*image_, static_cast<off_t>(size)), "make a scratch disk of {}", FormatSize(size));
  Check(flock(*image_, LOCK_EX), "lock the scratch disk");
  Format(context.mkfs, *image_);
  Mount(0);
  for (const auto& [name, mode] :
       {std::pair{"work", 0755}, {"home", 0700}, {"layer", 0755}, {"tmp", 01777}, {"var-tmp", 01777}}) {
    const fs::path folder = path_ / name;
    MakeFolder(folder, mode);
    const uid_t owner = (mode & S_ISVTX) != 0 ? ids.sentry : ids.agent;
    Check(chown(folder.c_str(), owner, owner), "hand over the scratch folder {}", name);
  }
}

Scratch::Usage Scratch::Measure() const {
  const fs::space_info own = fs::space(path_);
  return {own.capacity - own.free, own.free, static_cast<uint64_t>(StatusOf(*image_).st_blocks) * 512,
          fs::space(host_folder_).available};
}

Fd Scratch::HoldHostSpace(uint64_t bytes) const {
  Fd file = Open(host_folder_, O_TMPFILE | O_WRONLY, 0600);
  std::ignore = fallocate(*file, 0, 0, static_cast<off_t>(bytes));  // Not every file system can.
  return file;
}

void Scratch::StartWriteback() const {
  const Fd top = Open(path_, O_RDONLY);
  // A grandchild, so that no one has to wait for it. It holds none of the run's locks.
  Process::Fork(0, [&] {
    Process::Fork(0, [&] {
      dup2(*top, STDIN_FILENO);
      close_range(STDOUT_FILENO, ~0U, 0);
      syncfs(STDIN_FILENO);
    }).Detach();
  }).Wait();
}

bool Scratch::HasLostWrites() const {
  return std::ranges::any_of(std::array{"errors_count", "warning_count"}, [this](const char* counter) {
    return ReadFile(fs::path("/sys/fs/ext4") / device_name_ / counter) != "0\n";
  });
}

bool Scratch::IsFull() const {
  struct statvfs space{};
  Check(statvfs(path_.c_str(), &space), "measure the scratch disk");
  // A write that does not fit may leave its whole size free.
  return space.f_bavail * space.f_frsize < std::min(2 * kMiB, space.f_blocks * space.f_frsize / 8) ||
         space.f_favail == 0;
}

}  // namespace cordon::launcher
