#include "server/api/routing.h"

#include <algorithm>

#include "server/api/relay.h"

namespace cordon::server {
namespace {

// Beyond one for each node: a sandbox may move while its request follows it.
constexpr size_t kSpareHops = 6;
constexpr size_t kLargestPage = 128 * kMiB;

Request RequestForNode(const Request& request, const Forwarding& forwarding) {
  Request onward = OnwardRequest(request);
  onward.headers.Set(Forwarding::kHops, std::to_string(forwarding.hops + 1));
  onward.headers.Set(Forwarding::kFull, forwarding.full);
  return onward;
}

// Returns false, with nothing sent, if the node cannot be reached.
Task<bool> PassTo(Cluster& cluster, const RoutedRequest& routed, NodeState node) {
  if (routed.forwarding.hops > cluster.others().size() + kSpareHops) RefuseAsMoving();
  PeerConnection connection = co_await cluster.peers().Connect(node);
  if (!connection) co_return false;
  Request onward = RequestForNode(routed.exchange.request(), routed.forwarding);
  if (routed.body) onward.body_size = routed.body->size();
  try {
    co_await Race(Relay(routed.exchange, *connection, onward, routed.body, nullptr),
                  cluster.peers().FailWhenLost(node.id));
  } catch (const Error&) {
    RefuseAsUnreachable();
  }
  if (routed.exchange.status() != 101) cluster.peers().Return(node.id, std::move(connection));
  co_return true;
}

// Without what they hold, which can be much.
NodeState AddressOfNode(const NodeState& node) { return {node.id, node.address, node.port}; }

std::vector<NodeState> NodesThatMayHaveRoom(Cluster& cluster, const Forwarding& forwarding) {
  std::vector<NodeState> nodes;
  for (const NodeState& node : cluster.others()) {
    if (!node.is_leaving && !forwarding.full.contains(node.id) && !cluster.peers().IsLost(node.id))
      nodes.push_back(AddressOfNode(node));
  }
  return nodes;
}

Task<> PassAlong(Cluster& cluster, RoutedRequest& routed) {
  routed.forwarding.full += cluster.id() + ".";
  const std::vector<NodeState> nodes = NodesThatMayHaveRoom(cluster, routed.forwarding);
  for (const NodeState& node : nodes) {
    const bool has_answered = co_await PassTo(cluster, routed, node);
    if (has_answered) co_return;
  }
  Refuse(429, "no node has room for that now");
}

// Returns false if the subject is here, having claimed it if it was on the shelf, or is nowhere.
Task<bool> PassToHolder(Service& service, RoutedRequest& routed) {
  constexpr int kLooks = 4;
  Cluster& cluster = *service.cluster;
  for (int look = 0;; ++look) {
    const bool is_here = co_await service.sandboxes.IsHere(routed.subject);
    if (is_here || service.builds.all().contains(routed.subject)) co_return false;
    if (look == kLooks) RefuseAsUnreachable();
    // Whoever sent it here knew something else than this node does.
    if (look > 0 || routed.forwarding.hops > 0) co_await cluster.Sync();
    const std::string owner = co_await FindOwner(service, routed.subject);
    if (owner != routed.tenant->key.id) co_return false;
    if (cluster.shelved().contains(routed.subject) && cluster.is_leaving()) {
      co_await PassAlong(cluster, routed);
      co_return true;
    }
    if (cluster.shelved().contains(routed.subject)) {
      co_await service.sandboxes.Claim(routed.subject);
    } else if (const NodeState* holder = cluster.HolderOf(routed.subject)) {
      const bool has_answered = co_await PassTo(cluster, routed, AddressOfNode(*holder));
      if (has_answered) co_return true;
    }
  }
}

SandboxPtr SubjectHere(const Service& service, const RoutedRequest& routed) {
  const auto found = service.sandboxes.all().find(routed.subject);
  const bool is_tenants =
      found != service.sandboxes.all().end() && found->second->record.key_id == routed.tenant->key.id;
  return is_tenants ? found->second : nullptr;
}

Task<> AskForItems(Cluster& cluster, NodeState node, const Request& request, json::array& items) {
  PeerConnection connection = co_await cluster.peers().Connect(node);
  if (!connection) co_return;
  connection->Begin(request);
  connection->End("");
  co_await connection->Write("");
  const Response response = co_await connection->ReadResponse(false);
  const std::string body = co_await connection->ReadWholeBody(kLargestPage);
  cluster.peers().Return(node.id, std::move(connection));
  const json::value page = ParseJson(body);
  // A node that does not know the key yet has nothing of its.
  if (response.status != 200 && response.status != 401) Refuse(503, "another node failed to answer");
  items.insert(items.end(), ItemsOf(page).begin(), ItemsOf(page).end());
}

Task<> AskUnlessLost(Cluster& cluster, NodeState node, const Request& request, json::array& items) {
  try {
    co_await Race(AskForItems(cluster, node, request, items), cluster.peers().FailWhenLost(node.id));
  } catch (const Error& error) {
    if (!cluster.peers().IsLost(node.id) && error.code() != Code::kConnectionFailed) throw;
  }
}

}  // namespace

Forwarding Forwarding::Of(const Request& request) {
  const std::string_view hops = request.headers.Get(kHops);
  return {hops.empty() ? 1 : ParseCount(hops), std::string(request.headers.Get(kFull))};
}

Task<std::string> FindOwner(Service& service, std::string subject, Urgency urgency) {
  // One look can miss a sandbox that is just being shelved.
  constexpr int kFreshLooks = 2;
  for (int look = 0;; ++look) {
    if (service.sandboxes.all().contains(subject))
      co_return service.sandboxes.all().at(subject)->record.key_id;
    if (!service.cluster) co_return "";
    std::string owner = service.cluster->OwnerOf(subject);
    if (!owner.empty() || look == kFreshLooks) co_return owner;
    co_await service.cluster->Sync(urgency);
  }
}

Task<> Route(Service& service, RoutedRequest routed, std::function<Task<>()> answer_here) {
  if (!service.cluster) co_return co_await answer_here();
  if (!routed.subject.empty()) {
    const bool has_answered = co_await PassToHolder(service, routed);
    if (has_answered) co_return;
  }
  const SandboxPtr sandbox = SubjectHere(service, routed);
  try {
    if (sandbox && sandbox->claimed) sandbox->claimed = Clock::now();
    const bool is_kill = routed.body && routed.exchange.request().method == "DELETE";
    if (sandbox && !is_kill) co_await service.sandboxes.ContinueIfInterrupted(routed.tenant, sandbox);
    co_return co_await answer_here();
  } catch (const Error& error) {
    const bool can_move = sandbox ? sandbox->record.state == State::kPaused : routed.subject.empty();
    const bool suits_another = IsLackOfRoom(error.code()) || (!sandbox && error.code() == Code::kDaemonsDown);
    if (!suits_another || !can_move || routed.exchange.status() != 0) throw;
  }
  if (sandbox && !NodesThatMayHaveRoom(*service.cluster, routed.forwarding).empty() && !sandbox->has_moved)
    co_await service.sandboxes.Shelve(sandbox);
  co_await PassAlong(*service.cluster, routed);
}

Task<json::array> GatherFromOthers(Cluster& cluster, const Request& request) {
  Request onward = RequestForNode(request, {});
  onward.body_size = 0;
  json::array items;
  std::optional<Task<>> all;
  for (const NodeState& node : cluster.others()) {
    Task<> one = AskUnlessLost(cluster, AddressOfNode(node), onward, items);
    all.emplace(all ? client::Both(std::move(*all), std::move(one)) : std::move(one));
  }
  if (all) co_await std::move(*all);
  co_return items;
}

}  // namespace cordon::server
