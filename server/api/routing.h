// Which node of a cluster answers a request. Without a cluster, this one answers all.
#pragma once

#include "server/api/api_call.h"

namespace cordon::server {

// How a request has come here, which a node tells the next in two headers.
struct Forwarding {
  static constexpr const char* kHops = "Cordon-Hops";
  static constexpr const char* kFull = "Cordon-Full";

  size_t hops = 0;
  std::string full;  // The ids of the nodes that had no room for it.

  // Only for a request from another node.
  static Forwarding Of(const Request& request);
};

struct RoutedRequest {
  Exchange& exchange;
  TenantPtr tenant;
  Forwarding forwarding;
  std::string subject;              // The id of the sandbox or build that it is about, if any.
  std::optional<std::string> body;  // If that has been read.
};

// The id of the key that has the sandbox or build, on whatever node. Empty if there is none.
Task<std::string> FindOwner(Service& service, std::string subject, Urgency urgency = Urgency::kNow);

// Has the node with the request's subject answer it. If that is this one, and it has no room for the sandbox
// that is needed, the next node gets the request.
Task<> Route(Service& service, RoutedRequest routed, std::function<Task<>()> answer_here);

// The items that the other nodes answer the same request with. A node that is lost gives none.
Task<json::array> GatherFromOthers(Cluster& cluster, const Request& request);

}  // namespace cordon::server
