#include "netplane/tripwire.h"

#include <cstdint>

#include <bpf/bpf.h>

#include "common/base/error.h"
#include "tripwire.skel.h"

namespace cordon::netplane {

Tripwire::Tripwire()
    : skeleton_(tripwire_bpf__open_and_load()),
      trips_(Check(skeleton_ ? bpf_map__fd(skeleton_->maps.trips) : -1,
                   "load the eBPF tripwire, which needs CONFIG_BPF_EVENTS")) {
  Check(tripwire_bpf__attach(skeleton_.get()), "attach the eBPF tripwire");
}

void Tripwire::Destroy(tripwire_bpf* skeleton) { tripwire_bpf__destroy(skeleton); }

void Tripwire::PinIn(const fs::path& folder) {
  Pin(bpf_link__fd(skeleton_->links.cordon_tripwire), folder / "cordon_tripwire");
  Pin(bpf_map__fd(skeleton_->maps.watched), folder / "watched");
}

void Tripwire::Watch(uid_t uid, uint64_t cgroup) {
  Check(bpf_map_update_elem(bpf_map__fd(skeleton_->maps.watched), &uid, &cgroup, BPF_ANY),
        "arm the tripwire");
}

void Tripwire::Forget(uid_t uid, uint64_t cgroup) {
  const int watched = bpf_map__fd(skeleton_->maps.watched);
  if (uint64_t armed_for = 0; bpf_map_lookup_elem(watched, &uid, &armed_for) == 0 && armed_for == cgroup)
    bpf_map_delete_elem(watched, &uid);
}

}  // namespace cordon::netplane
