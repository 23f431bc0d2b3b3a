#pragma once

#include <functional>
#include <vector>

#include <bpf/libbpf.h>

#include "common/base/owned.h"
#include "common/sys/files.h"

namespace cordon::netplane {

// The folder for this instance's pins. Mounts a BPF file system if there is none.
fs::path PinFolder(const fs::path& bpf_mount);
// Takes the place of whatever was pinned there.
void Pin(int object, const fs::path& path);

// The reading end of a BPF ring buffer.
class Ring : Immovable {
 public:
  explicit Ring(int map);

  int fd() const { return ring_buffer__epoll_fd(ring_.get()); }
  template <class Entry>
  std::vector<Entry> Take() {
    std::vector<Entry> entries;
    take_ = [&](const void* bytes) { entries.push_back(*static_cast<const Entry*>(bytes)); };
    ring_buffer__consume(ring_.get());
    return entries;
  }

 private:
  std::function<void(const void*)> take_;
  Owned<ring_buffer, ring_buffer__free> ring_;
};

}  // namespace cordon::netplane
