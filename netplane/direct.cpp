#include "netplane/direct.h"

#include <net/if.h>

#include <algorithm>

#include <fmt/ranges.h>

#include "common/base/text.h"
#include "common/net/address.h"
#include "common/policy/rules.h"
#include "common/protocol/channel.h"
#include "netplane/pool.h"

namespace cordon::netplane {
namespace {

constexpr size_t kMaxEntries = 4096;

// Empty if the link has gone.
fs::path ForwardingSwitch(unsigned link) {
  std::array<char, IF_NAMESIZE> name{};
  return if_indextoname(link, name.data()) ? fmt::format("/proc/sys/net/ipv4/conf/{}/forwarding", name.data())
                                           : "";
}

void SetForwarding(unsigned link, bool on) {
  if (const fs::path path = ForwardingSwitch(link); !path.empty()) WriteSetting(path, on ? "1" : "0");
}

}  // namespace

std::vector<DirectRule> PlanDirect(const OpenDirect& request, const Config& config,
                                   const std::vector<Ipv4Range>& pools, const std::vector<HostRoute>& routes,
                                   const fs::path& config_file) {
  std::vector<Ipv4Range> never = {Ipv4Range::Parse("127.0.0.0/8"), kStandIns};
  for (const Ipv4Range& pool : pools) {
    if (!Subtract(pool, never).empty()) never.push_back(pool);
  }
  for (const auto range : Split(kForbiddenIpv4, ' ')) never.push_back(Ipv4Range::Parse(range));
  for (const HostRoute& route : routes) {
    // A local route to everywhere is a transparent proxy's, in a table of its own.
    if (route.is_local && route.destination.prefix > 0) never.push_back(route.destination);
  }

  std::vector<DirectRule> planned;
  for (const DirectRule& rule : request.rules) {
    if (!Subtract(rule.range, config.direct).empty()) {
      Fail(Code::kPermissionDenied,
           "direct rules for {0} need the administrator's leave: direct = [\"{0}\"] in {1}",
           rule.range.ToString(), config_file.native());
    }
    if (Subtract(rule.range, never).empty()) {
      Fail("{} is the host's own, the pool's or reserved; reach a host service with --allow {}:PORT",
           rule.range.ToString(), kHostService);
    }
    for (const uint16_t port : rule.ports) {
      std::vector<Ipv4Range> holes = DeniedRanges(request.deny, port);
      holes.insert(holes.end(), never.begin(), never.end());
      for (const Ipv4Range& part : Subtract(rule.range, holes)) planned.push_back({part, {port}, rule.udp});
      if (planned.size() > kMaxEntries)
        Fail("the direct rules come to more than {} ranges; name fewer ports", kMaxEntries);
    }
  }
  return planned;
}

Forwarding::Forwarding(fs::path memo) : memo_(std::move(memo)) {
  const std::string links = fs::exists(memo_) ? ReadFile(memo_) : "";
  for (const auto link : Split(links, ' ')) {
    if (!link.empty()) borrowed_.insert(static_cast<unsigned>(ParseCount(link)));
  }
}

void Forwarding::Borrow(const Wiring& wiring, const std::vector<HostRoute>& routes) {
  for (const HostRoute& route : routes) {
    const auto leads_there = [&](const DirectRule& rule) { return rule.range.Overlaps(route.destination); };
    if (route.is_local || std::ranges::none_of(wiring.direct, leads_there)) continue;
    if (const fs::path path = ForwardingSwitch(route.link); !path.empty() && Trim(ReadFile(path)) == "0")
      borrowed_.insert(route.link);
  }
  WriteFile(memo_, fmt::format("{}", fmt::join(borrowed_, " ")), 0600);
}

void Forwarding::Start(const Wiring& wiring) const {
  for (const unsigned link : borrowed_) SetForwarding(link, true);
  SetForwarding(wiring.link_index, true);
}

void Forwarding::GiveBack() {
  // Unless the host has since been made a router by someone else, as Docker does.
  if (Trim(ReadFile("/proc/sys/net/ipv4/ip_forward")) == "0") {
    for (const unsigned link : borrowed_) SetForwarding(link, false);
  }
  borrowed_.clear();
  fs::remove(memo_);
}

}  // namespace cordon::netplane
