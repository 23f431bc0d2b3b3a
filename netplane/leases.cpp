#include "netplane/leases.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/sys/process.h"
#include "netplane/conntrack.h"
#include "netplane/host_firewall.h"

namespace cordon::netplane {
namespace {

constexpr const char* kSandboxLink = "eth0";

// On a port that the kernel picks, since a host service on 0.0.0.0 could be using any fixed one.
Fd SocketOn(Ipv4 address, int type, uint16_t& port) {
  Fd made(Check(socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make the gateway's socket"));
  sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(address)}};
  socklen_t size = sizeof local;
  Check(bind(*made, reinterpret_cast<sockaddr*>(&local), size), "bind {}", FormatIpv4(address));
  if (type == SOCK_STREAM) Check(listen(*made, 256), "listen on {}", FormatIpv4(address));
  Check(getsockname(*made, reinterpret_cast<sockaddr*>(&local), &size), "read the gateway's port");
  port = ntohs(local.sin_port);
  return made;
}

// A lease that cannot be read may be a live run's, so the daemon does not start, and every filter stays.
Wiring ReadLease(const fs::path& file) {
  try {
    return Deserialized<Wiring>(ReadFile(file));
  } catch (const Error& error) {
    Fail(error.code(),
         "cannot read the lease {}: {}; install the release that wrote it, or remove it to cut its run off",
         file.native(), error.what());
  }
}

// An ending run's link goes with its namespace, while its monitor may still be there.
bool HasLostLink(const Wiring& wiring) {
  std::array<char, IF_NAMESIZE> name{};
  return if_indextoname(wiring.link_index, name.data()) == nullptr && errno == ENXIO;
}

void AddressSandbox(Links& inside, Subnet subnet) {
  const unsigned link = inside.IndexOf(kSandboxLink);
  inside.AddAddress(link, subnet.Sandbox());
  inside.AddDefaultRoute(link, subnet.Gateway());
}

bool HasDirectRules(const std::pair<const pid_t, Wiring>& lease) { return !lease.second.direct.empty(); }

}  // namespace

Leases::Leases(const Instance& instance, const Config& config)
    : instance_(&instance),
      config_(&config),
      folder_(instance.Runtime() / "leases"),
      pins_(PinFolder(instance.BpfMount())),
      forwarding_(instance.Runtime() / "forwarding") {
  MakeFolder(folder_, 0700);
  Adopt();
}

Leases::~Leases() {
  if (!wirings_.empty()) return;
  BestEffort([this] { firewall_.Remove(); });
  BestEffort([this] { fs::remove_all(pins_); });
}

// Each old filter stays until a new one takes its place.
void Leases::Adopt() {
  std::set<std::string> strays;
  for (auto& name : links_.Names()) {
    if (name.starts_with(kLinkPrefix)) strays.insert(std::move(name));
  }
  std::map<fs::path, Wiring> stored;
  for (const fs::path& file : fs::directory_iterator(folder_))
    stored[file] = strays.contains(file.filename()) ? ReadLease(file) : Wiring{.link = file.filename()};

  fence_.PinIn(pins_);
  for (const auto& [file, wiring] : stored) {
    if (wiring.owner == 0 || BirthOf(wiring.owner) != wiring.owner_birth || strays.erase(wiring.link) == 0) {
      fence_.Forget(wiring);
      fs::remove(file);
      continue;
    }
    fence_.Admit(wiring);
    fence_.Attach(wiring.link_index);
    BestEffort([&] { links_.AddPriorityRoute(wiring.link_index, wiring.subnet.Sandbox()); });
    if (wiring.tripwire_uid != 0) tripwire_.Watch(wiring.tripwire_uid, wiring.tripwire_cgroup);
    wirings_[wiring.owner] = wiring;
  }
  for (const auto& name : strays) links_.Delete(name);
  tripwire_.PinIn(pins_);
  ReplaceFirewall();
}

void Leases::ReplaceFirewall() {
  if (std::ranges::none_of(wirings_, HasDirectRules)) forwarding_.GiveBack();
  // A chain cannot be made for a link that has gone with its dying run.
  const auto names = links_.Names();
  std::vector<Wiring> runs;
  for (const auto& [owner, wiring] : wirings_) {
    if (std::ranges::count(names, wiring.link) > 0) runs.push_back(wiring);
  }
  firewall_.Replace(runs, forwarding_.borrowed());
}

const Wiring& Leases::Of(pid_t owner) const {
  if (!wirings_.contains(owner)) Fail(Code::kNotFound, "the run has no lease");
  return wirings_.at(owner);
}

void Leases::Store(const Wiring& wiring) const { ReplaceFile(folder_ / wiring.link, Serialized(wiring)); }

Pool Leases::CurrentPool() {
  std::vector<Wiring> leases;
  leases.reserve(wirings_.size());
  for (const auto& [owner, wiring] : wirings_) leases.push_back(wiring);
  return ChoosePool(*config_, links_.Routes(), leases, instance_->ConfigFile());
}

std::vector<Fd> Leases::Grant(pid_t owner, const LeaseRequest& request, int network_namespace, Links inside) {
  const std::string& run = request.run;
  if (wirings_.contains(owner)) Fail("a process holds one lease");
  if (run.size() != 8 || run.find_first_not_of("0123456789abcdef") != std::string::npos)
    Fail("a run's id is eight hex digits");
  const Pool pool = CurrentPool();
  if (pool.free.empty()) throw Error(Code::kPoolExhausted, pool.why_exhausted);
  Wiring& wiring = wirings_[owner] = {.link = fmt::format("{}{}", kLinkPrefix, run),
                                      .pool = pool.range,
                                      .subnet = pool.free.front(),
                                      .owner = owner,
                                      .owner_birth = BirthOf(owner),
                                      .stand_ins = kStandIns.first};
  try {
    std::vector<Fd> sockets = Wire(wiring, network_namespace, inside);
    if (!request.defers_address) AddressSandbox(inside, wiring.subnet);
    return sockets;
  } catch (...) {
    Release(owner);
    throw;
  }
}

std::vector<Fd> Leases::Wire(Wiring& wiring, int network_namespace, Links& inside) {
  const Subnet subnet = wiring.subnet;
  links_.AddVeth(wiring.link, kSandboxLink, network_namespace, subnet);
  const unsigned link = wiring.link_index = links_.IndexOf(wiring.link);
  links_.SkipIpv6Address(link);
  links_.AddAddress(link, subnet.Gateway());

  std::vector<Fd> fds;
  fds.push_back(SocketOn(subnet.Gateway(), SOCK_STREAM, wiring.http_port));
  fds.push_back(SocketOn(subnet.Gateway(), SOCK_STREAM, wiring.steered_port));
  const int on = 1;
  Check(setsockopt(*fds.back(), SOL_IP, IP_TRANSPARENT, &on, sizeof on),
        "let the gateway take steered connections");
  // A steered connection holds the port that it was for. This lets the host's servers bind it all the same.
  Check(setsockopt(*fds.back(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "share the gateway's ports");
  fds.push_back(SocketOn(subnet.Gateway(), SOCK_DGRAM, wiring.dns_port));

  // Both filters are in place before the link can carry a frame.
  fence_.Attach(link);
  fence_.Admit(wiring);
  try {
    firewall_.Admit(wiring);
  } catch (const Error&) {
    ReplaceFirewall();  // It has been flushed.
  }
  links_.SetUp(link);
  links_.AddLocalRoute(link, subnet.Steered());
  links_.AddPriorityRoute(link, subnet.Sandbox());

  const unsigned peer = inside.IndexOf(kSandboxLink);
  inside.SetUp(inside.IndexOf("lo"));
  inside.SkipIpv6Address(peer);
  inside.SetUp(peer);
  links_.AddNeighbour(link, subnet.Sandbox(), MacFor(subnet.Sandbox()));
  Store(wiring);
  return fds;
}

void Leases::Map(pid_t owner, const MapLease& request, Links inside) {
  const Subnet seen = request.inner.subnet;
  if (Of(owner).inner) Fail(Code::kProtocolError, "the lease is mapped already");
  Wiring& wiring = wirings_.at(owner);
  wiring.inner = request.inner;
  Store(wiring);
  fence_.Admit(wiring);
  AddressSandbox(inside, seen);
  // ARP is not mapped.
  inside.AddNeighbour(inside.IndexOf(kSandboxLink), seen.Gateway(), MacFor(wiring.subnet.Gateway()));
}

void Leases::Open(pid_t owner, const OpenDirect& request) {
  if (!Of(owner).direct.empty()) Fail("the run's direct rules are set");
  Wiring& wiring = wirings_.at(owner);
  ForgetConnectionsFrom(wiring.subnet.Sandbox());
  const auto routes = links_.Routes();
  std::vector<Ipv4Range> pools = {CurrentPool().range};
  for (const auto& [other, lease] : wirings_) pools.push_back(lease.pool);
  wiring.direct = PlanDirect(request, *config_, pools, routes, instance_->ConfigFile());
  Store(wiring);
  forwarding_.Borrow(wiring, routes);
  ReplaceFirewall();
  forwarding_.Start(wiring);
  fence_.Admit(wiring);
}

// A queue can only delay what leaves a link, so each end gets one.
void Leases::Limit(pid_t owner, const LimitBandwidth& request, Links inside) {
  links_.LimitRate(Of(owner).link_index, request.bytes_per_second);
  inside.LimitRate(inside.IndexOf(kSandboxLink), request.bytes_per_second);
}

void Leases::Arm(pid_t owner, const ArmTripwire& request) {
  if (Of(owner).tripwire_uid != 0 || request.uid == 0)
    Fail(Code::kProtocolError, "the tripwire cannot be moved");
  wirings_.at(owner).tripwire_uid = request.uid;
  wirings_.at(owner).tripwire_cgroup = request.cgroup;
  tripwire_.Watch(request.uid, request.cgroup);
  Store(Of(owner));
}

void Leases::Release(pid_t owner) {
  const Wiring wiring = Of(owner);
  tripwire_.Forget(wiring.tripwire_uid, wiring.tripwire_cgroup);
  links_.Delete(wiring.link);  // First. If it will not go, this throws and its filters stay.
  wirings_.erase(owner);
  fence_.Forget(wiring);
  fs::remove(folder_ / wiring.link);
  if (wiring.direct.empty()) {
    firewall_.Forget(wiring);
  } else {
    ReplaceFirewall();
  }
}

void Leases::Repair() {
  const auto note = [&](std::string_view what) {
    ++repairs_;
    std::fputs(
        fmt::format("{}: restored {}, which something had removed\n", FormatTime(NowMs()), what).c_str(),
        stderr);
  };
  for (const auto& [owner, wiring] : wirings_) {
    if (Fence::IsAttached(wiring.link_index) || HasLostLink(wiring)) continue;
    BestEffort([&] {
      fence_.Attach(wiring.link_index);
      note("the eBPF filter of " + wiring.link);
    });
  }
  if (firewall_.IsIntact()) return;
  for (const auto& [owner, wiring] : wirings_) {
    if (HasLostLink(wiring)) firewall_.Forget(wiring);  // Some kernels delete a chain with its link.
  }
  if (firewall_.IsIntact()) return;
  ReplaceFirewall();
  note("the nftables rules");
}

NetworkStatus Leases::Status() {
  const Pool pool = CurrentPool();
  NetworkStatus status{pool.range.ToString(),   pool.free.size(), wirings_.size(), repairs_,
                       pool.overlapping_routes, HostFirewallFix()};
  if (!config_->direct.empty()) status.forward_fix = HostForwardingFix();
  status.why_exhausted = pool.why_exhausted;
  return status;
}

}  // namespace cordon::netplane
