#pragma once

#include <list>

#include "client/host/environment.h"
#include "common/http/connection.h"
#include "server/base/signer.h"
#include "server/cluster/node_state.h"

namespace cordon::server {

using PeerConnection = std::unique_ptr<HttpConnection>;

// Connections between nodes. Their TLS has a pre-shared key, which follows from the servers' common secret
// and the id of the node that is called. So each side knows that the other is a node, with no certificate.
class Peers : Immovable {
 public:
  Peers(Executor executor, const client::Environment& environment, const Signer& signer,
        const std::string& own_id);

  // For a connection from another node.
  TlsSession NewSession() const;

  // Null if the node cannot be reached.
  Task<PeerConnection> Connect(NodeState node);
  // Keeps the connection if its last exchange ended cleanly.
  void Return(const std::string& node, PeerConnection connection);

  // Asks each whether it is there, unless that is under way. It is due every second.
  void Probe(const std::vector<NodeState>& nodes);
  bool IsLost(const std::string& node) const { return known_.contains(node) && known_.at(node).is_lost; }
  // For a Race with what waits for that node.
  Task<> FailWhenLost(std::string node);

 private:
  struct Known {
    bool is_lost = false;
    bool is_probed = false;
    Clock::time_point failing_since = kNever;
    std::list<std::pair<Clock::time_point, PeerConnection>> idle;  // The newest first.
  };

  Task<PeerConnection> Dial(const NodeState& node);
  // Why it failed, or nothing.
  Task<std::string> AskHealth(const NodeState& node);
  Task<> ProbeOne(NodeState node);
  void NoteLost(const NodeState& node, std::string_view cause);

  Executor executor_;
  const client::Environment* environment_;
  const Signer* signer_;
  std::string own_key_;
  TlsContext context_;
  std::map<std::string, Known> known_;
  Signal lost_;
};

// Throws the answer for a request that needs a node which is lost.
[[noreturn]] void RefuseAsUnreachable();

}  // namespace cordon::server
