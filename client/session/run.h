#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "client/saved/saved_run.h"
#include "client/saved/snapshot_store.h"
#include "client/session/command.h"
#include "client/session/end_deadline.h"
#include "client/session/github_app.h"
#include "client/session/log.h"
#include "client/session/plan.h"
#include "client/session/publisher.h"
#include "client/session/shares.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// The exit status of a run that failed, or that Cordon refused.
inline constexpr int kCordonFailed = 125;

// An ended run to go on from.
struct Resumption {
  StoredRun run;
  SavedRun saved;
  bool update = false;  // Take in what the user has changed meanwhile.
};

struct RunOptions {
  std::string name;
  std::vector<fs::path> policy_files;  // If one lies in the workspace, the agent may not change it.
  fs::path project;              // Whose caches it has. Empty: the workspace, or else the caller's folder.
  std::optional<Recipe> recipe;  // If set, the run can be resumed.
  std::optional<Resumption> resumes;
  std::optional<StoredSnapshot> from;  // The policy must have what that needs.
  bool terminal = false;
  bool detached = false;  // Its output goes to its log. Only its terminal's goes to the CommandIo too.
  bool cold = false;      // Boot a sandbox, even if a warm one is ready.
  // Told of each request that waits for a grant.
  std::function<void(const Access&)> on_request;
};

// Starts a run and holds it: the run lasts no longer than this object. One loop can hold hundreds.
//
//   const bool is_ready = co_await run.Boot();
//   if (is_ready) run.Start(std::move(io));
//   const RunEnded ended = co_await run.Wait();
//
// None of the three throws for a run that fails: Wait returns the reason. To end a run early, kill it and let
// Wait finish, as Wait also cleans up.
class Run final : public Command {
 public:
  Run(Instance instance, RunPlan plan, RunOptions options);

  // Returns true once the sandbox waits for its command.
  Task<bool> Boot();
  bool Start(CommandIo io);
  Task<RunEnded> Wait();

  // Adds repositories, registries or published ports to the live run, by their flags. One at a time, and only
  // while Wait is under way. Returns the variables that the programs which are running lack.
  Task<std::vector<std::string>> Widen(FlagValues flags);

  void SendSignal(int signal, bool whole_group) override;
  // A line for the run's user: to the log of a detached run that has started, and else to the environment.
  void Notify(const std::string& line);

  const RunPlan& plan() const { return plan_; }
  const Policy& policy() const { return plan_.policy(); }
  // Empty until the sandbox is ready.
  const std::string& id() const { return sandbox_.id; }
  // Null unless it has a recipe or keeps its home.
  const SavedRun* saved() const { return saved_ ? &*saved_ : nullptr; }
  bool has_started() const { return has_started_; }

 private:
  void StopForOutput(const StopRun& reason) override;

  StartCommand CommandToStart() const;
  void PostRequest();
  void PrepareFolders();
  void SetTimeLimit(Clock::time_point limit, uint64_t span_ms);
  Task<> PrepareShares();
  Task<> RequestSandbox();
  Task<> UnpackSnapshot();
  Task<> HandleMessages();
  Task<bool> AwaitEnd();
  Task<> CleanUp();
  Task<> AddFirewallFix();

  // Each deals with what the launcher, the supervisor or the watch of the workspace has for us.
  Task<> Step(Clock::time_point deadline);
  void ReadMessages();
  void Handle(SupervisorChannel::Incoming message);
  void SetFailure(const Failure& failure);

  Instance instance_;
  RunPlan plan_;
  RunOptions options_;
  std::optional<Publisher> publisher_;
  std::optional<SavedRun> saved_;
  std::optional<CarryOver> carried_;
  std::vector<Fd> restored_;
  std::optional<Shares> shares_;
  std::optional<LogWriter> log_;

  std::optional<LauncherChannel> launcher_;
  std::optional<SupervisorChannel> supervisor_;
  std::shared_ptr<SecretsChannel> gateway_;
  std::optional<TokenMint> mint_;
  std::optional<Failure> launcher_failure_;
  Clock::time_point final_message_deadline_ = kNever;  // For the supervisor, once the launcher has closed.
  std::optional<EndDeadline> end_deadline_;
  Clock::time_point warning_ = kNever;  // Of the time limit.
  uint64_t warning_ms_ = 0;             // How long before it.

  std::function<void(const GatewayReady&)> on_widened_;

  SandboxReady sandbox_;
  bool has_snapshot_ = false;  // Its sandbox may then write before there is a command.
  bool is_unpacking_ = false;
  bool has_started_ = false;
  std::optional<RunEnded> ended_;
  std::vector<std::string> closing_notices_;
};

// How a run ends that fails before it can be held, as when its policy is wrong.
RunEnded FailedRun(const Failure& failure);

}  // namespace cordon::client
