#pragma once

#include "common/base/owned.h"
#include "common/protocol/netplane.h"
#include "common/sys/files.h"
#include "netplane/bpf_objects.h"
#include "netplane/wiring.h"

struct fence_bpf;

namespace cordon::netplane {

// The loaded tc program and its maps.
class Fence : Immovable {
 public:
  Fence();

  // Takes over the drop counts of the fence that was pinned there.
  void PinIn(const fs::path& folder);
  void Attach(unsigned link_index);
  static bool IsAttached(unsigned link_index);
  void Admit(const Wiring& wiring);
  void Forget(const Wiring& wiring);
  Drops DropsOf(const Wiring& wiring) const;

  // Readable when there are samples to take. Each comes with its link's index.
  int samples_fd() const { return samples_.fd(); }
  std::vector<std::pair<unsigned, PacketDropped>> TakeSamples();
  int program_fd() const;

 private:
  static void Destroy(fence_bpf* skeleton);

  Owned<fence_bpf, Destroy> skeleton_;
  Ring samples_;
};

}  // namespace cordon::netplane
