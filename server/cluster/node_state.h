// What each node of a cluster tells the others. These are stored formats.
#pragma once

#include <map>

#include "common/protocol/document.h"

namespace cordon::server {

// What one key has on one node.
struct KeyUse {
  uint64_t live = 0;          // Sandboxes that run or are starting.
  int64_t live_until_ms = 0;  // The last of their time limits, which hold even if the node falls silent.
  uint64_t stored = 0;        // Those, and the paused ones.
  uint64_t builds = 0;
  bool is_known = false;  // The node has the key's file.
  double spent = 0;       // Dollars of its total budget, with what calls in flight have set aside.
  double share = 0;       // The most that `spent` may come to.
};
CORDON_FIELDS(KeyUse, live, live_until_ms, stored, builds, is_known, spent, share)

struct NodeState {
  std::string id;
  std::string address;
  uint16_t port = 0;
  bool is_leaving = false;
  std::map<std::string, KeyUse> keys;        // By their ids.
  std::map<std::string, std::string> holds;  // The key's id, by that of each sandbox and build.
};
CORDON_FORMAT(NodeState, ("server.node", 1), id, address, port, is_leaving, keys, holds)

}  // namespace cordon::server
