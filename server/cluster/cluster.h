#pragma once

#include "server/base/keys.h"
#include "server/cluster/budget_share.h"
#include "server/cluster/peers.h"
#include "server/cluster/shared_snapshots.h"
#include "server/cluster/shelf.h"

namespace cordon::server {

struct ClusterOptions {
  fs::path shared;
  std::string address;  // Where the other nodes reach this one.
  uint16_t port = 0;
};

// A caller that has shown no key or token waits for a sync that is due anyway, and so causes no work.
enum class Urgency : uint8_t { kNow, kWhenDue };

// The servers that share a folder. It has no leader and takes no lock: each node writes one file about
// itself, and then reads the others'. So of two nodes that want the same thing, at least one sees the other.
class Cluster : Immovable {
 public:
  // Fills in the sandboxes that each key has here, and what this node holds.
  using Census = std::function<void(NodeState&)>;

  Cluster(const Executor& executor, const Instance& instance, const client::Environment& environment,
          const ClusterOptions& options, const fs::path& state, const Signer& signer, Keys& keys,
          Census census);

  const std::string& id() const { return own_.id; }
  const fs::path& shared() const { return shared_; }
  Peers& peers() { return peers_; }
  const Shelf& shelf() const { return shelf_; }
  SharedSnapshots& snapshots() { return snapshots_; }

  // Syncs every second, and whenever that is asked for, until the node has left.
  Task<> KeepInSync();
  // Returns once the others can see this node as it is now, and it has seen them since. Throws ApiError if
  // the shared storage does not answer.
  Task<> Sync(Urgency urgency = Urgency::kNow);
  // The same, for a change that stands either way.
  Task<> TryToSync();

  // As of the last sync.
  const std::vector<NodeState>& others() const { return view_.nodes; }
  const std::map<std::string, SandboxRecord>& shelved() const { return view_.shelved; }
  // Null if no other node has the sandbox or build.
  const NodeState* HolderOf(const std::string& thing) const;
  // The key of one that is on another node or on the shelf, or nothing.
  std::string OwnerOf(const std::string& thing) const;
  // Without its budget.
  KeyUse UseElsewhere(const std::string& key) const;
  size_t CountReachable() const;

  // Nodes learn of a new key at different times, so this is true only when none has had it for some minutes.
  bool IsKeyDeleted(const std::string& key);

  bool is_leaving() const { return own_.is_leaving; }
  // Throws as a full host does, so that the request is passed on.
  void RequireStaying() const {
    if (is_leaving()) Fail(Code::kCeilingReached, "this node is being drained");
  }
  void BeginLeaving() { own_.is_leaving = true; }
  // Once it has no live sandbox. It leaves behind only what its keys have spent.
  Task<> Leave();

 private:
  struct View {
    std::vector<NodeState> nodes;
    std::map<std::string, SandboxRecord> shelved;
    std::map<std::string, double> spent_by_departed;
    std::string problem;
  };

  void TakeCensus();
  BudgetElsewhere BudgetOfOthers(const std::string& key) const;
  // These two block.
  std::optional<View> TryToReadOthers();
  View WriteAndRead(const std::string& own_text);
  Task<> RequireOwnId();
  Task<> SyncOnce();
  Task<> AwaitDemand();
  Task<> AwaitEndOfSync(uint64_t sync);
  fs::path OwnFile() const { return shared_ / "nodes" / (own_.id + ".json"); }

  const client::Environment* environment_;
  fs::path shared_;
  fs::path state_;
  Keys* keys_;
  Census census_;
  NodeState own_;
  Peers peers_;
  Shelf shelf_;
  SharedSnapshots snapshots_;
  std::map<std::string, BudgetShare> budgets_;  // By the key's id.
  std::map<std::string, Clock::time_point> absent_keys_;
  View view_;

  // By the file's name. They never change, and only the thread of a sync uses them.
  std::map<std::string, NodeState> departed_;

  // Syncs are numbered from 1.
  uint64_t syncs_wanted_ = 0;
  uint64_t syncs_begun_ = 0;
  uint64_t syncs_ended_ = 0;
  uint64_t last_good_sync_ = 0;
  Clock::time_point sync_deadline_ = kNever;
  bool is_storage_full_ = false;
  bool has_left_ = false;
  Signal changed_;
};

}  // namespace cordon::server
