#pragma once

#include "gateway/core/door.h"
#include "gateway/core/services.h"
#include "gateway/egress/authority.h"
#include "gateway/egress/forwarder.h"
#include "gateway/egress/hello.h"
#include "gateway/egress/resolver.h"

namespace cordon::gateway {

// The hosts for which a gateway has its authority ready before it knows its policy.
std::vector<std::string> UsualProviderHosts();

// Connects the agent to the hosts that the policy allows. Serves both the connections that the packet filter
// steers here and clients that use the gateway as an HTTP proxy.
class EgressDoor : Immovable {
 public:
  EgressDoor(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets,
             Services& services, Router& doors, Acceptor& acceptor, CertificateAuthority for_providers);

  AccessControl& access() { return access_; }
  Resolver& resolver() { return resolver_; }
  // The certificates of the run's CAs. Empty if no host is intercepted.
  std::string AuthorityPem() const;
  GatewayMemory Memory() const;
  // A CA is constrained to its hosts, so new ones need another. Returns that one's certificate, if there is
  // one.
  std::string Widen(const WidenPolicy& more);

  Task<> ServeSteered(Stream client);
  // For CONNECT, and for a request with an absolute URL.
  Task<> ServeProxy(Exchange& exchange);

 private:
  // A connection to a server that the run may have.
  struct Dialled {
    Destination destination;
    Decision decision;
    Stream server;
  };

  struct HostsAuthority {
    std::vector<std::string> hosts;  // Patterns.
    CertificateAuthority authority;
  };

  // Returns the hosts of the doors, and of those rules that intercept, which no CA is for yet.
  std::vector<std::string> PrepareToIntercept(const std::vector<AllowRule>& rules);
  CertificateAuthority* AuthorityFor(const std::string& host);

  // Throws an HttpError, unless a door or a rule has the destination.
  void CheckDestination(const Destination& destination) const;
  // Whether the gateway must read the requests to it.
  bool MustRead(const Destination& destination) const;
  bool MayDialEarly(const Destination& destination) const;

  Task<> ServeConnection(Stream client, Destination destination);
  Task<> Route(Stream client, Destination& destination);
  Task<> RouteByHello(Stream client, Destination& destination, const Hello& hello,
                      std::optional<Dialled> early);
  Task<> Intercept(Stream client, const Destination& destination, const Hello& hello);
  Task<Dialled> Dial(const Destination& destination);
  Task<> TunnelTo(Stream client, Dialled dialled, bool hello_is_read);
  Task<> ServeRequests(Stream client, Origin connection, bool is_http2);

  Subnet subnet_;
  Services* services_;
  Acceptor* acceptor_;
  AccessControl access_;
  Resolver resolver_;
  Forwarder forwarder_;
  std::vector<HostsAuthority> authorities_;
};

}  // namespace cordon::gateway
