#pragma once

#include "gateway/core/exchange.h"
#include "gateway/core/services.h"
#include "gateway/egress/authority.h"
#include "gateway/egress/resolver.h"

namespace cordon::gateway {

// Connects the agent to the hosts that the policy allows. Serves both the connections that the packet filter
// steers here and clients that use the gateway as an HTTP proxy.
class EgressDoor : Immovable {
 public:
  EgressDoor(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets,
             Services& services);

  AccessControl& access() { return access_; }
  Resolver& resolver() { return resolver_; }
  // The run's CA certificate. Empty if no rule needs interception.
  std::string AuthorityPem() const { return authority_ ? authority_->CertificatePem() : ""; }

  Task<> ServeSteered(Stream client);
  // For CONNECT, and for a request with an absolute URL.
  Task<> ServeProxy(Exchange& exchange);

 private:
  Task<> ServeConnection(Stream client, Destination destination);
  Task<> Route(Stream client, Destination& destination);
  Task<> TunnelTo(Stream client, const Destination& destination, bool hello_is_read);
  Task<> ServeRequests(Stream client, Origin connection);
  Task<> ServeRequest(Exchange& exchange, Origin connection);
  Task<> Forward(Exchange& exchange, const Origin& origin);
  void Report(const Destination& destination, const Request* request, const HttpError& error) const;

  Subnet subnet_;
  Services* services_;
  AccessControl access_;
  Resolver resolver_;
  std::optional<CertificateAuthority> authority_;
};

}  // namespace cordon::gateway
