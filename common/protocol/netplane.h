// Between a launcher and the netplane.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/describe.h"
#include "common/net/ipv4.h"
#include "common/policy/policy.h"

namespace cordon {

struct LeaseRequest {
  std::string run;
};
CORDON_FIELDS(LeaseRequest, run)

CORDON_FIELDS(Subnet, first)

// Carries the network namespace, then the gateway's sockets: for HTTP, for steered connections and for DNS.
// Lasts as long as the process that asked.
struct LeaseGranted {
  Subnet subnet;
  Ipv4Range pool;
  unsigned link_index = 0;
  uint16_t http_port = 0;

  std::string GatewayUrl() const {
    return "http://" + FormatIpv4(subnet.Gateway()) + ":" + std::to_string(http_port);
  }
};
CORDON_FIELDS(LeaseGranted, subnet, pool, link_index, http_port)

// All that the filters know about one run. The netplane stores it for the next netplane.
struct Wiring {
  std::string link;
  unsigned link_index = 0;
  Ipv4Range pool;
  Subnet subnet;
  uint16_t http_port = 0;
  uint16_t steered_port = 0;
  uint16_t dns_port = 0;
  std::vector<DirectRule> direct;
  uint32_t tripwire_uid = 0;
  int owner = 0;
  uint64_t owner_birth = 0;  // Tells it from a later process with that pid.
};
CORDON_FIELDS(Wiring, link, link_index, pool, subnet, http_port, steered_port, dns_port, direct, tripwire_uid,
              owner, owner_birth)

// Answered with Ok.
struct OpenDirect {
  std::vector<DirectRule> rules;
  std::vector<DenyRule> deny;
};
CORDON_FIELDS(OpenDirect, rules, deny)

// Ties a new connection to its process's lease, after the netplane has restarted. Answered with Ok.
struct LeaseResume {};
CORDON_FIELDS(LeaseResume)

// From now on, a process of this uid is killed if it executes a program. Answered with Ok.
struct ArmTripwire {
  uint32_t uid = 0;
};
CORDON_FIELDS(ArmTripwire, uid)

// This and PacketDropped come unasked.
struct Tripped {};
CORDON_FIELDS(Tripped)

// A sample: Drops has the exact counts.
struct PacketDropped {
  std::string reason;
  std::string protocol;
  std::string address;
  uint16_t port = 0;
};
CORDON_FIELDS(PacketDropped, reason, protocol, address, port)

struct DropsQuery {};
CORDON_FIELDS(DropsQuery)

struct Drops {
  std::map<std::string, uint64_t> by_reason;
};
CORDON_FIELDS(Drops, by_reason)

struct NetworkQuery {};
CORDON_FIELDS(NetworkQuery)

struct NetworkStatus {
  std::string pool;
  uint64_t free_subnets = 0;
  uint64_t leases = 0;
  uint64_t repairs = 0;  // Of filters that someone else removed.
  std::vector<std::string> overlapping_routes;
  std::string firewall_mend;  // What to run if the gateway's traffic does not arrive.
  std::string forward_mend;   // Set if direct rules are permitted, and the host drops what it would forward.
  std::string why_exhausted;  // With the fix. Set if no subnet is free.
};
CORDON_FIELDS(NetworkStatus, pool, free_subnets, leases, repairs, overlapping_routes, firewall_mend,
              forward_mend, why_exhausted)

}  // namespace cordon
