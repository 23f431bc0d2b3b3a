// Between a monitor and the netplane.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/net/ipv4.h"
#include "common/policy/policy.h"
#include "common/protocol/channel.h"

namespace cordon {

CORDON_FIELDS(Subnet, first)

// The addresses and the port by which a sandbox knows its network. A restored one keeps those that its
// programs remember, and the eBPF filter maps them to its own lease.
struct InnerNetwork {
  Subnet subnet;
  uint16_t http_port = 0;
};
CORDON_FIELDS(InnerNetwork, subnet, http_port)

// Carries the sandbox's network namespace, and an rtnetlink socket that was made inside it.
struct LeaseRequest {
  std::string run;
  bool defers_address = false;  // The sandbox then has none until MapLease.
};
CORDON_FORMAT(LeaseRequest, ("lease.request", 1, true), run, defers_address)

// Carries the gateway's sockets: for HTTP, for steered connections and for DNS. The lease lasts as long as
// the process that asked.
struct LeaseGranted {
  Subnet subnet;
  Ipv4Range pool;
  unsigned link_index = 0;
  uint16_t http_port = 0;
  std::optional<InnerNetwork> inner;  // The monitor sets it after MapLease.

  InnerNetwork SeenFromInside() const { return inner.value_or(InnerNetwork{subnet, http_port}); }
  std::string GatewayUrl() const {
    const InnerNetwork seen = SeenFromInside();
    return "http://" + FormatIpv4(seen.subnet.Gateway()) + ":" + std::to_string(seen.http_port);
  }
};
CORDON_FORMAT(LeaseGranted, ("lease.granted", 1), subnet, pool, link_index, http_port, inner)

// Carries an rtnetlink socket that was made in the sandbox's network namespace. Answered with Ok.
struct MapLease {
  InnerNetwork inner;
};
CORDON_FORMAT(MapLease, ("lease.map", 1, true), inner)

// Answered with Ok.
struct OpenDirect {
  std::vector<DirectRule> rules;
  std::vector<DenyRule> deny;
};
CORDON_FORMAT(OpenDirect, ("lease.open_direct", 1, true), rules, deny)

// Carries an rtnetlink socket that was made in the sandbox's network namespace. Answered with Ok.
struct LimitBandwidth {
  uint64_t bytes_per_second = 0;
};
CORDON_FORMAT(LimitBandwidth, ("lease.limit_bandwidth", 1, true), bytes_per_second)

// Ties a new connection to its process's lease, after the netplane has restarted. Answered with Ok.
struct LeaseResume {};
CORDON_FORMAT(LeaseResume, ("lease.resume", 2))

// From now on, a process of this uid in this cgroup is killed if it executes a program. Answered with Ok.
struct ArmTripwire {
  uint32_t uid = 0;
  uint64_t cgroup = 0;  // Its id in the version 2 hierarchy.
};
CORDON_FORMAT(ArmTripwire, ("lease.arm_tripwire", 1), uid, cgroup)

// This and PacketDropped come unasked.
struct Tripped {};
CORDON_FORMAT(Tripped, ("lease.tripped", 2))

// A sample: Drops has the exact counts.
struct PacketDropped {
  std::string reason;
  std::string protocol;
  std::string address;
  uint16_t port = 0;
};
CORDON_FORMAT(PacketDropped, ("lease.packet_dropped", 2), reason, protocol, address, port)

struct DropsQuery {};
CORDON_FORMAT(DropsQuery, ("lease.drops_query", 2))

struct Drops {
  std::map<std::string, uint64_t> by_reason;
};
CORDON_FORMAT(Drops, ("lease.drops", 2), by_reason)

struct NetworkQuery {};
CORDON_FORMAT(NetworkQuery, ("network.query", 1))

struct NetworkStatus {
  std::string pool;
  uint64_t free_subnets = 0;
  uint64_t leases = 0;
  uint64_t repairs = 0;  // Of filters that someone else removed.
  std::vector<std::string> overlapping_routes;
  std::string firewall_fix;   // What to run if the gateway's traffic does not arrive.
  std::string forward_fix;    // Set if direct rules are permitted, and the host drops what it would forward.
  std::string why_exhausted;  // With the fix. Set if no subnet is free.
};
CORDON_FORMAT(NetworkStatus, ("network.status", 1), pool, free_subnets, leases, repairs, overlapping_routes,
              firewall_fix, forward_fix, why_exhausted)

using ToNetplane = std::variant<LeaseRequest, LeaseResume, MapLease, OpenDirect, LimitBandwidth, ArmTripwire,
                                DropsQuery, NetworkQuery>;
using FromNetplane = std::variant<Ok, Failure, LeaseGranted, Drops, NetworkStatus, Tripped, PacketDropped>;
using NetplaneChannel = Channel<ToNetplane, FromNetplane>;

}  // namespace cordon
