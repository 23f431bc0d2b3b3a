#pragma once

#include "common/files.h"
#include "common/messages.h"
#include "common/owned.h"
#include "netplane/wiring.h"

struct fence_bpf;

namespace cordon::netplane {

// The loaded tc program and its maps.
class Fence : Immovable {
 public:
  Fence();
  ~Fence();

  // Pins the program and the maps under `bpf_mount`/cordon, mounting a BPF file system there if need be.
  void Pin(const fs::path& bpf_mount);
  void Attach(unsigned link_index);

  void Admit(const Wiring& wiring);
  // Removes a run's entries, and returns what was dropped.
  Drops Forget(const Wiring& wiring);

  int program_fd() const;

 private:
  static void Destroy(fence_bpf* skeleton);

  Owned<fence_bpf, Destroy> skeleton_;
  fs::path pins_;
};

}  // namespace cordon::netplane
