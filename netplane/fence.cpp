#include "netplane/fence.h"

#include <arpa/inet.h>
#include <fence.skel.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include <algorithm>

#include <bpf/bpf.h>

#include "bpf/fence.h"
#include "common/base/error.h"
#include "netplane/firewall.h"

namespace cordon::netplane {
namespace {

#define NAMED_REASON(constant, name) {constant, name},
constexpr auto kReasons =
    std::to_array<std::pair<drop_reason, const char*>>({FENCE_DROP_REASONS(NAMED_REASON)});

std::vector<direct_key> DirectKeys(const Wiring& wiring) {
  std::vector<direct_key> keys;
  for (const DirectRule& rule : wiring.direct) {
    const uint16_t protocol = rule.udp ? IPPROTO_UDP : IPPROTO_TCP;
    for (const uint16_t port : rule.ports)
      keys.push_back({64 + rule.range.prefix, wiring.link_index, protocol, port, htonl(rule.range.first)});
  }
  return keys;
}

// libbpf checks the padding of its options too.
template <class Options>
void Clear(Options& options) {
  std::memset(&options, 0, sizeof options);
  options.sz = sizeof options;
}

drop_key DropKey(const Wiring& wiring, drop_reason reason) {
  drop_key key{.reason = reason};
  wiring.link.copy(key.link, sizeof key.link - 1);
  return key;
}

void Locate(unsigned link_index, bpf_tc_hook& hook, bpf_tc_opts& filter) {
  Clear(hook);
  Clear(filter);
  hook.ifindex = static_cast<int>(link_index);
  hook.attach_point = BPF_TC_INGRESS;
  filter.handle = filter.priority = 1;
}

}  // namespace

Fence::Fence()
    : skeleton_(fence_bpf__open_and_load()),
      samples_(Check(skeleton_ ? bpf_map__fd(skeleton_->maps.samples) : -1,
                     "load the eBPF filter, which needs CONFIG_BPF_SYSCALL and CONFIG_NET_CLS_BPF")) {
  libbpf_set_print(nullptr);  // It would complain of each filter that it is asked about and does not find.
}

void Fence::Destroy(fence_bpf* skeleton) { fence_bpf__destroy(skeleton); }

int Fence::program_fd() const { return bpf_program__fd(skeleton_->progs.cordon_fence); }

void Fence::PinIn(const fs::path& folder) {
  const Fd earlier(bpf_obj_get((folder / "drops").c_str()));
  drop_key key{};
  for (const drop_key* last = nullptr; earlier && bpf_map_get_next_key(*earlier, last, &key) == 0;
       last = &key) {
    uint64_t count = 0;
    if (bpf_map_lookup_elem(*earlier, &key, &count) == 0)
      bpf_map_update_elem(bpf_map__fd(skeleton_->maps.drops), &key, &count, BPF_ANY);
  }
  for (const bpf_program* program : {skeleton_->progs.cordon_fence, skeleton_->progs.cordon_replies}) {
    Pin(bpf_program__fd(program), folder / bpf_program__name(program));
  }
  for (const bpf_map* map : {skeleton_->maps.leases, skeleton_->maps.drops, skeleton_->maps.direct})
    Pin(bpf_map__fd(map), folder / bpf_map__name(map));
}

void Fence::Attach(unsigned link_index) {
  for (const auto& [point, program] : {std::pair{BPF_TC_INGRESS, program_fd()},
                                       {BPF_TC_EGRESS, bpf_program__fd(skeleton_->progs.cordon_replies)}}) {
    bpf_tc_hook hook{};
    bpf_tc_opts filter{};
    Locate(link_index, hook, filter);
    if (point == BPF_TC_INGRESS)
      bpf_tc_hook_create(&hook);  // It may be there already. If not, attaching fails.
    hook.attach_point = point;
    filter.prog_fd = program;
    filter.flags = BPF_TC_F_REPLACE;
    Check(bpf_tc_attach(&hook, &filter), "attach the eBPF filter, which needs CONFIG_NET_SCH_INGRESS");
  }
}

bool Fence::IsAttached(unsigned link_index) {
  return std::ranges::all_of(std::array{BPF_TC_INGRESS, BPF_TC_EGRESS}, [&](bpf_tc_attach_point point) {
    bpf_tc_hook hook{};
    bpf_tc_opts filter{};
    Locate(link_index, hook, filter);
    hook.attach_point = point;
    return bpf_tc_query(&hook, &filter) == 0;
  });
}

void Fence::Admit(const Wiring& wiring) {
  lease entry{.sandbox = wiring.subnet.Sandbox(),
              .gateway = wiring.subnet.Gateway(),
              .pool = wiring.pool.first,
              .pool_mask = wiring.pool.Mask(),
              .stand_ins = wiring.stand_ins.value_or(wiring.subnet.Steered().first),
              .inner = wiring.inner ? wiring.inner->subnet.first : 0,
              .inner_port = wiring.inner ? wiring.inner->http_port : uint16_t{0},
              .http_port = wiring.http_port,
              .steered_port = wiring.steered_port,
              .dns_port = wiring.dns_port};
  wiring.link.copy(entry.link, sizeof entry.link - 1);
  std::ranges::copy(MacFor(entry.sandbox), entry.sandbox_mac);
  Check(bpf_map_update_elem(bpf_map__fd(skeleton_->maps.leases), &wiring.link_index, &entry, BPF_ANY),
        "add {} to the eBPF filter", wiring.link);
  for (const direct_key& key : DirectKeys(wiring)) {
    const uint8_t present = 1;
    Check(bpf_map_update_elem(bpf_map__fd(skeleton_->maps.direct), &key, &present, BPF_ANY),
          "add a direct rule to the eBPF filter");
  }
}

void Fence::Forget(const Wiring& wiring) {
  bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.leases), &wiring.link_index);
  for (const direct_key& key : DirectKeys(wiring))
    bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.direct), &key);
  for (const auto& [reason, name] : kReasons) {
    const drop_key key = DropKey(wiring, reason);
    bpf_map_delete_elem(bpf_map__fd(skeleton_->maps.drops), &key);
  }
}

Drops Fence::DropsOf(const Wiring& wiring) const {
  Drops drops;
  for (const auto& [reason, name] : kReasons) {
    const drop_key key = DropKey(wiring, reason);
    if (uint64_t count = 0; bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.drops), &key, &count) == 0)
      drops.by_reason[name] = count;
  }
  return drops;
}

std::vector<std::pair<unsigned, PacketDropped>> Fence::TakeSamples() {
  static const std::map<int, std::string> kProtocols = {
      {IPPROTO_ICMP, "icmp"}, {IPPROTO_TCP, "tcp"}, {IPPROTO_UDP, "udp"}};
  std::vector<std::pair<unsigned, PacketDropped>> samples;
  for (const drop_sample& sample : samples_.Take<drop_sample>()) {
    const auto protocol = kProtocols.find(sample.protocol);
    samples.emplace_back(sample.link_index,
                         PacketDropped{kReasons.at(sample.reason - 1).second,
                                       protocol == kProtocols.end() ? "" : protocol->second,
                                       sample.address == 0 ? "" : FormatIpv4(sample.address), sample.port});
  }
  return samples;
}

}  // namespace cordon::netplane
