#pragma once

#include <list>
#include <map>
#include <memory>

#include "client/session/snapshots.h"
#include "server/base/keys.h"
#include "server/base/records.h"
#include "server/sandboxes/commands.h"
#include "server/sandboxes/holder_process.h"
#include "server/sandboxes/links.h"

namespace cordon::server {

struct Sandbox {
  SandboxRecord record;
  bool is_changing = false;  // It is being paused, resumed, saved or killed.
  Fd lifeline;
  bool is_abandoned = false;  // Its build died with an earlier server.
};
using SandboxPtr = std::shared_ptr<Sandbox>;

// Every tenant's sandboxes. A sandbox is one run after another, each resumed from the last.
class Sandboxes : Immovable {
 public:
  Sandboxes(const Executor& executor, Instance instance, const client::Environment& environment,
            fs::path state);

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

  // Tells envd the sandbox's variables, user and folder.
  Task<> Configure(const SandboxRecord& record);
  Task<> RunStartCommand(const SandboxRecord& record);
  Task<Completed> Run(CommandOrder order) const {
    return Complete(instance_, *environment_, std::move(order));
  }

 private:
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
  HoldOrder OrderFor(const Tenant& tenant, const SandboxRecord& record, uint64_t timeout_ms) const;
  Task<Held> Start(HoldOrder order);
  Task<Held> StartFrom(const Tenant& tenant, const SandboxRecord& record, const Template& from,
                       bool& has_memory);
  Task<SandboxPtr> Adopt(const Tenant& tenant, SandboxRecord record, Held held, bool has_memory);
  Task<> StartFork(TenantPtr tenant, SandboxRecord record, HoldOrder order, Forked& result);
  Task<> ResumeInTurn(const Tenant& tenant, Sandbox& sandbox, uint64_t timeout_ms, bool takes_memory);
  Task<> PauseInTurn(Sandbox& sandbox, bool keeps_memory);
  Task<> RefreshInTurn(Sandbox& sandbox);
  Task<> MoveEnd(SandboxRecord& record, uint64_t from_now_ms);
  void Store(const SandboxRecord& record) const;
  void ForgetEnded(Keys& keys);

  // spares.cpp
  std::optional<Spare> TakeSpare(const TenantPtr& tenant, const SandboxRecord& wanted);
  Task<> StartSpare(TenantPtr tenant, std::list<Spare>::iterator spare);

  Executor executor_;
  Instance instance_;
  const client::Environment* environment_;
  fs::path state_;
  Documents<SandboxRecord> files_;
  std::map<std::string, SandboxPtr> sandboxes_;
  std::list<Spare> spares_;
  Links links_;
  Signal changed_;
  std::map<std::string, uint64_t> admitted_;  // By the key: sandboxes that are not yet listed as running.
  size_t starting_ = 0;
  size_t waiting_ = 0;
};

}  // namespace cordon::server
