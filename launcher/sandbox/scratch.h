#pragma once

#include "common/base/owned.h"
#include "launcher/host/context.h"
#include "launcher/shared/ids.h"

namespace cordon::launcher {

// Everything that a run can write, apart from an in-place workspace: a file system of a fixed size, on a
// sparse file. Not a tmpfs, whose files and inodes would count as memory.
class Scratch : Immovable {
 public:
  // Has no name until Keep gives it one.
  Scratch(const Context& context, uint64_t size, const RunIds& ids, fs::path mount_point);
  // The one that a crash left in `image`, repaired under the uid `checker` and then read-only.
  Scratch(const fs::path& image, uid_t checker, fs::path mount_point);

  ~Scratch();

  // It holds the folders work, home, layer, tmp and var-tmp.
  const fs::path& path() const { return path_; }
  void Keep(const fs::path& image) const;
  // Leaves only this much room, if the disk has more.
  void LimitTo(uint64_t bytes) const;
  bool IsFull() const;
  // Lets it have only a few requests at the host's disk at once, so that runs take turns there, whatever its
  // scheduler. The first call takes some milliseconds.
  void ShareBandwidth();

  struct Usage {
    uint64_t used;
    uint64_t free;
    uint64_t stored;  // What the image takes on the host. The kernel may have more to write.
    uint64_t host_free;
  };
  Usage Measure() const;
  // A file without a name, beside the image.
  Fd HoldHostSpace(uint64_t bytes) const;
  // Has the kernel write what it holds for the disk, and does not wait.
  void StartWriteback() const;
  // Whether the kernel has failed to write something to the image.
  bool HasLostWrites() const;

 private:
  fs::path QueueDepthFile() const;
  void Mount(uint64_t attributes);

  Fd image_;
  fs::path host_folder_;
  fs::path path_;
  std::string device_name_;
  std::optional<std::string> former_queue_depth_;
};

}  // namespace cordon::launcher
