#include "netplane/fence.h"

#include <fence.skel.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include <algorithm>

#include <bpf/bpf.h>

#include "bpf/fence.h"
#include "common/error.h"

namespace cordon::netplane {
namespace {

#define NAMED_REASON(constant, name) {constant, name},
constexpr auto kReasons =
    std::to_array<std::pair<drop_reason, const char*>>({FENCE_DROP_REASONS(NAMED_REASON)});

void MountBpf(const fs::path& path) {
  fs::create_directories(path);
  struct statfs system{};
  Check(statfs(path.c_str(), &system), "stat {}", path.native());
  if (system.f_type == BPF_FS_MAGIC) return;
  Check(mount("bpf", path.c_str(), "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700"),
        "mount a BPF file system on {}", path.native());
}

}  // namespace

Fence::Fence() : skeleton_(fence_bpf__open_and_load()) {
  if (!skeleton_) Check(-1, "load the eBPF filter, which needs CONFIG_BPF_SYSCALL and CONFIG_NET_CLS_BPF");
}

Fence::~Fence() {
  if (!pins_.empty()) BestEffort([this] { fs::remove_all(pins_); });
}

void Fence::Destroy(fence_bpf* skeleton) { fence_bpf__destroy(skeleton); }

int Fence::program_fd() const { return bpf_program__fd(skeleton_->progs.cordon_fence); }

void Fence::Pin(const fs::path& bpf_mount) {
  MountBpf(bpf_mount);
  pins_ = bpf_mount / "cordon";
  fs::remove_all(pins_);
  MakeFolder(pins_, 0700);
  // One by one: bpf_object__pin would change every dot in the folder's path.
  for (const auto& [name, fd] : {std::pair{"cordon_fence", program_fd()},
                                 {"leases", bpf_map__fd(skeleton_->maps.leases)},
                                 {"drops", bpf_map__fd(skeleton_->maps.drops)}}) {
    Check(bpf_obj_pin(fd, (pins_ / name).c_str()), "pin {} in {}", name, pins_.native());
  }
}

void Fence::Attach(unsigned link_index) {
  bpf_tc_hook hook{
      .sz = sizeof hook, .ifindex = static_cast<int>(link_index), .attach_point = BPF_TC_INGRESS};
  Check(bpf_tc_hook_create(&hook), "add a clsact qdisc, which needs CONFIG_NET_SCH_INGRESS");
  bpf_tc_opts filter{};
  std::memset(&filter, 0, sizeof filter);  // libbpf checks the padding too.
  filter.sz = sizeof filter;
  filter.prog_fd = program_fd();
  filter.handle = filter.priority = 1;
  Check(bpf_tc_attach(&hook, &filter), "attach the eBPF filter");
}

void Fence::Admit(const Wiring& wiring) {
  lease entry{.sandbox = wiring.subnet.Sandbox(),
              .gateway = wiring.subnet.Gateway(),
              .pool = wiring.pool.first,
              .pool_mask = wiring.pool.Mask(),
              .http_port = wiring.http_port};
  wiring.link.copy(entry.link, sizeof entry.link - 1);
  std::ranges::copy(MacFor(entry.sandbox), entry.sandbox_mac);
  Check(bpf_map_update_elem(bpf_map__fd(skeleton_->maps.leases), &wiring.link_index, &entry, BPF_NOEXIST),
        "add {} to the eBPF filter", wiring.link);
}

Drops Fence::Forget(const Wiring& wiring) {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.leases), &wiring.link_index);
  Drops drops;
  for (const auto& [reason, name] : kReasons) {
    drop_key key{.reason = reason};
    wiring.link.copy(key.link, sizeof key.link - 1);
    uint64_t count = 0;
    if (bpf_map_lookup_and_delete_elem(bpf_map__fd(skeleton_->maps.drops), &key, &count) == 0) {
      drops.by_reason[name] = count;
    }
  }
  return drops;
}

}  // namespace cordon::netplane
