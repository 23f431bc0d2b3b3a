#pragma once

#include "gateway/core/exchange.h"
#include "gateway/core/services.h"
#include "gateway/egress/authority.h"
#include "gateway/egress/resolver.h"

namespace cordon::gateway {

// The way to the hosts that the policy allows, for connections that were steered here and for clients that
// use the gateway as their proxy.
class EgressDoor : Immovable {
 public:
  EgressDoor(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets,
             Services& services);

  Passes& passes() { return passes_; }
  Resolver& resolver() { return resolver_; }
  // Empty if no rule needs one.
  std::string AuthorityPem() const { return authority_ ? authority_->CertificatePem() : ""; }

  Task<> ServeSteered(Stream client);
  // For CONNECT, and for a request with a whole URL.
  Task<> ServeProxy(Exchange& exchange);

 private:
  Task<> Carry(Stream client, Destination destination);
  Task<> Route(Stream client, Destination& destination);
  Task<> TunnelTo(Stream client, const Destination& destination, bool hello_is_read);
  Task<> ServeRequests(Stream client, Origin connection);
  Task<> ServeRequest(Exchange& exchange, Origin connection);
  Task<> Forward(Exchange& exchange, const Origin& origin);
  void Report(const Destination& destination, const Request* request, const std::exception& error) const;

  Subnet subnet_;
  Services* services_;
  Passes passes_;
  Resolver resolver_;
  std::optional<Authority> authority_;
};

}  // namespace cordon::gateway
