#pragma once

#include "common/host/instance.h"
#include "netplane/direct.h"
#include "netplane/fence.h"
#include "netplane/firewall.h"
#include "netplane/pool.h"
#include "netplane/tripwire.h"

namespace cordon::netplane {

// Every run's link and filter entries. A lease is stored, and outlives the daemon: the next one adopts it.
class Leases : Immovable {
 public:
  Leases(const Instance& instance, const Config& config);
  // With no lease left, it takes the filters away.
  ~Leases();

  // By the process that holds each.
  const std::map<pid_t, Wiring>& all() const { return wirings_; }
  const Wiring& Of(pid_t owner) const;
  Fence& fence() { return fence_; }
  Tripwire& tripwire() { return tripwire_; }

  // `inside` are the links of the sandbox's namespace. Returns the gateway's sockets.
  std::vector<Fd> Grant(pid_t owner, const LeaseRequest& request, int network_namespace, Links inside);
  void Map(pid_t owner, const MapLease& request, Links inside);
  void Open(pid_t owner, const OpenDirect& request);
  void Limit(pid_t owner, const LimitBandwidth& request, Links inside);
  void Arm(pid_t owner, const ArmTripwire& request);
  void Release(pid_t owner);
  // Puts back the filters that someone else has removed.
  void Repair();
  NetworkStatus Status();

 private:
  void Adopt();
  Pool CurrentPool();
  std::vector<Fd> Wire(Wiring& wiring, int network_namespace, Links& inside);
  void Store(const Wiring& wiring) const;
  void ReplaceFirewall();

  const Instance* instance_;
  const Config* config_;
  fs::path folder_;
  fs::path pins_;
  Links links_;
  Fence fence_;
  Tripwire tripwire_;
  Firewall firewall_;
  Forwarding forwarding_;
  std::map<pid_t, Wiring> wirings_;
  uint64_t repairs_ = 0;
};

}  // namespace cordon::netplane
