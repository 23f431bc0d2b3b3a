#pragma once

#include <list>
#include <map>
#include <memory>

#include "client/session/snapshots.h"
#include "server/base/keys.h"
#include "server/base/records.h"
#include "server/cluster/cluster.h"
#include "server/sandboxes/commands.h"
#include "server/sandboxes/holder_process.h"
#include "server/sandboxes/links.h"

namespace cordon::server {

struct Sandbox {
  SandboxRecord record;
  bool is_changing = false;  // It is being paused, resumed, saved or killed.
  Fd lifeline;
  bool is_abandoned = false;  // Its build died with an earlier server.

  // Only in a cluster.
  std::optional<Clock::time_point> claimed;  // It is paused, and its files are in the shared storage.
  bool is_moving = false;
  bool has_moved = false;
};
using SandboxPtr = std::shared_ptr<Sandbox>;

// Every tenant's sandboxes. A sandbox is one run after another, each resumed from the last.
class Sandboxes : Immovable {
 public:
  Sandboxes(const Executor& executor, Instance instance, const client::Environment& environment,
            fs::path state, Cluster* cluster = nullptr);

  const Instance& instance() const { return instance_; }
  const client::Environment& environment() const { return *environment_; }
  Links& links() { return links_; }
  const std::map<std::string, SandboxPtr>& all() const { return sandboxes_; }
  // The project whose caches are the key's volumes.
  fs::path ProjectOf(const std::string& key) const { return state_ / "tenants" / key; }

  // Throws unless it is the tenant's, and with `may_have_ended` unset, running or paused.
  SandboxPtr Find(const Tenant& tenant, const std::string& id, bool may_have_ended = false) const;

  // `wanted` has all but its id, its run and its times.
  Task<SandboxPtr> Create(TenantPtr tenant, SandboxRecord wanted, Template from);
  // Each result is a copy, or why there is none.
  using Forked = std::variant<SandboxPtr, Failure>;
  Task<std::vector<Forked>> Fork(TenantPtr tenant, SandboxPtr parent, uint64_t count, uint64_t timeout_ms);
  Task<> Save(SandboxPtr sandbox, std::string snapshot, client::Saving saving);
  Task<> SetTimeout(SandboxPtr sandbox, uint64_t from_now_ms);
  // Both return false if it was so already.
  Task<bool> Pause(SandboxPtr sandbox, bool keeps_memory);
  Task<bool> Resume(TenantPtr tenant, SandboxPtr sandbox, uint64_t timeout_ms, bool takes_memory);
  // Its gateway takes a new policy only as it starts, so a running sandbox is paused for a moment.
  Task<> Narrow(TenantPtr tenant, SandboxPtr sandbox, Narrowing narrowing);
  Task<> Kill(SandboxPtr sandbox);

  // Asks the launcher whether a running one has ended or paused by itself.
  Task<> Refresh(SandboxPtr sandbox);
  // Does that for all that may have, and clears away what is no longer needed. It is due every second or so.
  Task<> Tend(Keys& keys);
  // It stays paused, as an ordinary one, if its memory cannot be restored.
  Task<> ContinueIfInterrupted(TenantPtr tenant, SandboxPtr sandbox);
  // Does that for those that a failure or a crash has left on this host. It is due every second or so.
  Task<> ContinueInterrupted(Keys& keys);

  // Tells envd the sandbox's variables, user and folder.
  Task<> Configure(const SandboxRecord& record);
  Task<> RunStartCommand(const SandboxRecord& record);
  Task<Completed> Run(CommandOrder order) const {
    return Complete(instance_, *environment_, std::move(order));
  }

  // In a cluster, tells the other nodes what has changed.
  Task<> Announce();
  // In a cluster, takes from the shelf the sandboxes of an MCP session, or only the one with that id.
  Task<> ClaimOfSession(std::string session, std::string id = "");
  // The rest is only for a cluster.
  void CountInto(NodeState& node) const;
  // Waits for a move that is under way.
  Task<bool> IsHere(std::string id);
  // Takes it from the shelf, unless another node is quicker.
  Task<> Claim(std::string id);
  Task<> Shelve(SandboxPtr sandbox);
  // Resumes what a drain has interrupted, and returns idle claims. It is due every second or so.
  Task<> TendShelf(Keys& keys);
  // Shelves them all, once the node is leaving. It goes on trying for as long as that fails.
  Task<> Drain();

 private:
  // Its time is set once it is up. This only ends one whose server died before that.
  static constexpr uint64_t kTimeToStartMs = 600'000;

  // A sandbox that was started ahead, as its like was asked for lately.
  struct Spare {
    std::string key_id;
    std::string image;
    std::string id;
    std::string run;  // Empty while it starts.
    Clock::time_point started;
  };
  class Turn;
  class Admission;

  Task<Turn> AwaitTurn(SandboxPtr sandbox);
  // Why the key may not have as many as are now counted, if so.
  std::optional<std::string> FindExcess(const Key& key, bool is_new, KeyUse elsewhere) const;
  Task<Admission> Admit(const Tenant& tenant, bool is_new);
  HoldOrder OrderFor(const Tenant& tenant, const SandboxRecord& record, uint64_t timeout_ms) const;
  Task<Held> Start(HoldOrder order);
  Task<Held> StartFrom(const Tenant& tenant, const SandboxRecord& record, const Template& from,
                       bool& has_memory);
  Task<SandboxPtr> Adopt(const Tenant& tenant, Admission& admission, SandboxRecord record, Held held,
                         bool has_memory);
  Task<> StartFork(TenantPtr tenant, SandboxRecord record, HoldOrder order, Forked& result);
  Task<> ResumeInTurn(const Tenant& tenant, Sandbox& sandbox, uint64_t timeout_ms, bool takes_memory);
  Task<> PauseInTurn(Sandbox& sandbox, bool keeps_memory, bool is_interruption = false);
  Task<> NoteResumed(Sandbox& sandbox, std::string run, uint64_t timeout_ms);
  Task<> KillInTurn(Sandbox& sandbox);
  Task<> RefreshInTurn(Sandbox& sandbox);
  Task<> MoveEnd(SandboxRecord& record, uint64_t from_now_ms);
  void Store(const SandboxRecord& record) const;
  void ForgetEnded(Keys& keys);

  // spares.cpp
  std::optional<Spare> TakeSpare(const TenantPtr& tenant, const SandboxRecord& wanted);
  Task<> StartSpare(TenantPtr tenant, std::list<Spare>::iterator spare);
  Task<> EndSpares();

  // moves.cpp
  void ReadOldClaims();
  void AddClaimed(SandboxRecord record);
  Task<> RefreshClaimed(Sandbox& sandbox);
  Task<Held> StartClaimed(HoldOrder order);
  Task<> RemoveClaimed(Sandbox& sandbox);
  // Leaves it claimed.
  Task<> MoveOffNode(Sandbox& sandbox);
  // Returns whether it is no longer interrupted. If it is, sets the time for the next try.
  Task<bool> TryToContinue(TenantPtr tenant, SandboxPtr sandbox);
  // Without a tenant, it is killed.
  Task<> TakeOverShelved(TenantPtr tenant, std::string id);
  Task<> ShelveFrom(std::vector<SandboxPtr>& queue, std::string& failure);

  Executor executor_;
  Instance instance_;
  const client::Environment* environment_;
  fs::path state_;
  Cluster* cluster_;
  Documents<SandboxRecord> files_;
  std::map<std::string, SandboxPtr> sandboxes_;
  std::list<Spare> spares_;
  Links links_;
  Signal changed_;
  std::map<std::string, uint64_t> admitted_;     // By the key: sandboxes that are not yet listed as running.
  std::map<std::string, std::string> claiming_;  // The key, by the sandbox.
  std::map<std::string, Clock::time_point> next_resume_;  // Of interrupted ones that failed to go on here.
  size_t starting_ = 0;
  size_t waiting_ = 0;
};

}  // namespace cordon::server
