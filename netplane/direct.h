#pragma once

#include <set>

#include "common/host/config.h"
#include "common/protocol/netplane.h"
#include "netplane/links.h"
#include "netplane/wiring.h"

namespace cordon::netplane {

// The request's rules, less the host's own addresses, the pool, what is denied and what is never reachable.
// Throws if a rule goes beyond what the administrator permits.
std::vector<DirectRule> PlanDirect(const OpenDirect& request, const Config& config,
                                   const std::vector<Ipv4Range>& pools, const std::vector<HostRoute>& routes,
                                   const fs::path& config_file);

// Replies to a direct rule's packets come in on the host's own links, which must then forward. This turns
// that on where it is off, and off again afterwards, also after a crash.
class Forwarding {
 public:
  explicit Forwarding(fs::path memo);

  // The links that would not forward but for us. The firewall keeps them from doing it for anyone else.
  const std::set<unsigned>& borrowed() const { return borrowed_; }
  // Notes the links that the rules lead through. They forward once Start is called.
  void Borrow(const Wiring& wiring, const std::vector<HostRoute>& routes);
  void Start(const Wiring& wiring) const;
  void GiveBack();

 private:
  fs::path memo_;
  std::set<unsigned> borrowed_;
};

}  // namespace cordon::netplane
