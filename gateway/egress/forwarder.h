#pragma once

#include "gateway/core/relay.h"
#include "gateway/core/server.h"
#include "gateway/egress/access_control.h"

namespace cordon::gateway {

// Takes each HTTP request for a real host to the door that it belongs to, or judges it by the rules and sends
// it on.
class Forwarder : Immovable {
 public:
  Forwarder(AccessControl& access, Services& services, Router& doors)
      : access_(&access), services_(&services), doors_(&doors) {}

  // `connection` is where the client's connection leads, as far as that is known.
  Task<> Serve(Exchange& exchange, Origin connection);
  void Report(const Destination& destination, const Request* request, const HttpError& error) const;

 private:
  class ReplyWatch;

  Task<> Route(Exchange& exchange, const Origin& origin);
  Task<> Forward(Exchange& exchange, const Origin& origin);
  Task<> FollowRedirects(Exchange& exchange, Link link, std::string rule, std::vector<std::string> secrets);

  AccessControl* access_;
  Services* services_;
  Router* doors_;
};

// The server that an origin inside stands for.
Origin DialTarget(Origin origin);

}  // namespace cordon::gateway
