#include "netplane/lease.h"

#include <netinet/in.h>

#include "common/error.h"

namespace cordon::netplane {
namespace {

constexpr const char* kSandboxLink = "eth0";

// On a port that the kernel picks, since a host service on 0.0.0.0 could be using any fixed one.
Fd ListenOn(Ipv4 address, uint16_t& port) {
  Fd listener(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make the gateway's socket"));
  sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(address)}};
  socklen_t size = sizeof local;
  Check(bind(*listener, reinterpret_cast<sockaddr*>(&local), size), "bind {}", FormatIpv4(address));
  Check(listen(*listener, 256), "listen on {}", FormatIpv4(address));
  Check(getsockname(*listener, reinterpret_cast<sockaddr*>(&local), &size), "read the gateway's port");
  port = ntohs(local.sin_port);
  return listener;
}

}  // namespace

Lease::Lease(Host& host, std::string_view run, Ipv4Range pool, Subnet subnet)
    : host_(&host), wiring_{.link = fmt::format("{}{}", kLinkPrefix, run), .pool = pool, .subnet = subnet} {
  Namespace inside = Namespace::Create();
  namespace_ = std::move(inside.fd);
  host.links.AddVeth(wiring_.link, kSandboxLink, *namespace_, subnet);
  try {
    Wire(inside.links);
  } catch (...) {
    Release();
    throw;
  }
}

Lease::~Lease() {
  if (!released_) BestEffort([this] { Release(); });
}

void Lease::Wire(Links& inside) {
  const unsigned link = wiring_.link_index = host_->links.IndexOf(wiring_.link);
  host_->links.SkipIpv6Address(link);
  host_->links.AddAddress(link, wiring_.subnet.Gateway());
  listener_ = ListenOn(wiring_.subnet.Gateway(), wiring_.http_port);

  // Both filters are in place before the link can carry a frame.
  host_->fence.Attach(link);
  host_->fence.Admit(wiring_);
  host_->firewall.Admit(wiring_);
  host_->links.SetUp(link);

  const unsigned peer = inside.IndexOf(kSandboxLink);
  inside.SetUp(inside.IndexOf("lo"));
  inside.SkipIpv6Address(peer);
  inside.AddAddress(peer, wiring_.subnet.Sandbox());
  inside.SetUp(peer);
  inside.AddDefaultRoute(peer, wiring_.subnet.Gateway());
}

Drops Lease::Release() {
  released_ = true;
  // The link goes first. If it will not, this throws and its filters stay.
  host_->links.Delete(wiring_.link);
  host_->firewall.Forget(wiring_);
  return host_->fence.Forget(wiring_);
}

}  // namespace cordon::netplane
