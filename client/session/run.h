#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "client/runs/command.h"
#include "client/runs/end_deadline.h"
#include "client/runs/log.h"
#include "client/saved/saved_run.h"
#include "client/saved/snapshot_store.h"
#include "client/session/github_app.h"
#include "client/session/plan.h"
#include "client/session/publisher.h"
#include "client/session/shares.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// The exit status of a run that failed, or that Cordon refused.
inline constexpr int kCordonFailed = 125;

// Sandboxes that boot all at once are up no sooner, and starve the daemons and the live runs.
size_t StartsAtOnce();

// An ended run to go on from.
struct Resumption {
  StoredRun run;
  SavedRun saved;
  bool update = false;  // Take in what the user has changed meanwhile.
};

// A limit in dollars that any number of runs draw on together.
struct CommonBudget {
  double dollars = 0;
  fs::path tallies;       // Made if it is not there.
  bool is_split = false;  // Between hosts. The tallies then say how much this one may spend.
};

struct SaveRequest {
  std::string folder;  // A SnapshotDraft's.
  bool with_memory = true;
  bool for_forks = false;
};
CORDON_FORMAT(SaveRequest, ("holder.save", 1), folder, with_memory, for_forks)

// What a run takes from its snapshot.
enum class Restoring : uint8_t {
  kFiles,
  kMemory,            // The saved programs go on, beside the run's own command.
  kMemoryAndCommand,  // The saved command is the run's.
};

struct RunOptions {
  std::string name;
  std::vector<fs::path> policy_files;  // If one lies in the workspace, the agent may not change it.
  fs::path project;              // Whose caches it has. Empty: the workspace, or else the caller's folder.
  std::optional<Recipe> recipe;  // Without it, the run cannot be resumed, paused or forked.
  std::optional<Resumption> resumes;
  std::optional<StoredSnapshot> from;  // The policy must have what that needs. A paused run has both.
  Restoring restoring = Restoring::kFiles;
  std::optional<CommonBudget> common_budget;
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
  ~Run() override;

  // Returns true once the sandbox waits for its command.
  Task<bool> Boot();
  bool Start(CommandIo io);
  Task<RunEnded> Wait();

  // Adds repositories, registries or published ports to the live run, by their flags. One at a time, and only
  // while Wait is under way. Returns the variables that the programs which are running lack.
  Task<std::vector<std::string>> Widen(FlagValues flags);

  // These two have the same rule. If they fail, the run goes on.
  Task<SnapshotNote> Save(SaveRequest request);
  // Once it has returned, the run ends.
  Task<> Pause();

  void SendSignal(int signal, bool whole_group) override;
  // A line for the run's user: to the log of a detached run that has started, and else to the environment.
  void Notify(const std::string& line);

  const RunPlan& plan() const { return plan_; }
  const Policy& policy() const { return plan_.policy(); }
  // Empty until the sandbox is ready.
  const std::string& id() const { return sandbox_.id; }
  // Null unless it leaves something to go on from.
  const SavedRun* saved() const { return saved_ ? &*saved_ : nullptr; }
  bool has_started() const { return has_started_; }
  bool continues_command() const { return options_.restoring == Restoring::kMemoryAndCommand; }

 private:
  void StopForOutput(const StopRun& reason) override;

  StartCommand CommandToStart() const;
  void PostRequest();
  fs::path ProjectFolder() const;
  bool IsResumable() const;
  void PrepareFolders();
  void SetTimeLimit(Clock::time_point limit, uint64_t span_ms);
  Task<> PrepareShares();
  Task<> RequestSandbox();
  Task<> UnpackSnapshot();
  Task<> HandleMessages();
  Task<bool> AwaitEnd();
  Task<> CleanUp();
  Task<> AddFirewallFix();

  // run_saving.cpp
  void RequireSavable() const;
  void PrepareToRestore();
  std::vector<Fd> OpenTallies(GatewaySecrets& secrets) const;
  template <class Answer>
  Task<Answer> Await(std::optional<Answer>& answer, Clock::duration limit);
  Task<GatewayMemory> PrepareGatewayForSave(bool shares_budgets, bool resets_connections = false);
  Task<Fd> DisconnectInit(int mapped_files, bool ends_execs);
  // With `keep`, which may block, the programs stay stopped once that has returned.
  Task<SnapshotNote> SaveMemory(SaveRequest request, std::function<void(const SnapshotNote&)> publish_pause,
                                bool ends_execs);
  Task<MemoryImage> TakeCheckpoint(fs::path folder, bool with_kept_home);
  void SaveFiles(const fs::path& folder, SnapshotNote& note, bool with_system) const;
  Task<> Pause(bool is_out_of_time);
  Task<> PauseAtTimeLimit();
  bool ResumesPaused() const;
  Task<> ForgetPaused();
  Task<> RetryForgetPaused();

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

  // The answers that a save waits for, and what wakes it.
  std::optional<Signal> news_;
  // The gateway answers in order, also to those who have stopped waiting.
  std::queue<std::shared_ptr<std::optional<GatewayMemory>>> recalls_;
  std::optional<std::pair<InitDetached, std::vector<Fd>>> init_disconnected_;
  std::optional<ProgramsStopped> stopped_;
  std::optional<std::pair<SandboxSaved, std::vector<Fd>>> sandbox_saved_;
  bool is_saving_ = false;  // Until the sandbox has gone on again.
  bool has_outside_input_ = false;
  Clock::time_point time_limit_ = kNever;
  std::optional<SavedMemory> memory_;  // That it is restored from.

  SandboxReady sandbox_;
  bool has_snapshot_ = false;  // Its sandbox may then write before there is a command.
  bool is_unpacking_ = false;
  bool has_started_ = false;
  std::optional<RunEnded> ended_;
  std::vector<std::string> closing_notices_;
  std::optional<std::string> forget_failure_;  // While the run that this one resumed is listed as paused.
};

// How a run ends that fails before it can be held, as when its policy is wrong.
RunEnded FailedRun(const Failure& failure);

}  // namespace cordon::client
