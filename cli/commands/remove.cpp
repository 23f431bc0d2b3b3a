// The commands that remove what runs left.
#include <unistd.h>

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/options/chosen_run.h"
#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "client/session/run.h"
#include "client/workspace/project.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

// Returns the exit status.
int SayFailures(const std::vector<Failure>& failures) {
  std::ranges::for_each(failures, SayFailure);
  return failures.empty() ? 0 : client::kCordonFailed;
}

}  // namespace

int RemoveCommand(Arguments& arguments) {
  std::vector<std::string> runs;
  arguments.Required("RUN", runs);
  arguments.Parse();
  std::map<uid_t, StoredRun> others;
  for (const StoredRun& run :
       geteuid() == 0 ? client::StoredRunsNow(OwnInstance()) : std::vector<StoredRun>()) {
    if (run.owner != 0 && !run.work.layers.empty() && std::ranges::count(runs, run.id) > 0)
      others[run.owner] = run;
  }
  const int status = SayFailures(client::ResultOf(client::RemoveRuns(OwnInstance(), runs)));
  // Their bases are theirs to remove.
  for (const auto& [owner, run] : others) {
    Process::Fork(0, [&] {
      BecomeOwner(run);
      client::SweepProjects(OwnInstance());
    }).Wait();
  }
  return status;
}

int PruneCommand(Arguments& arguments) {
  std::string age = "7d";
  bool force = false;
  bool caches = false;
  arguments.Option("--older-than", age, "TIME", "0 means every ended run (7d)");
  arguments.Flag("-f,--force", force,
                 "Also remove paused runs, and those whose changes have not been applied");
  arguments.Flag("--caches", caches, "Also remove every project's caches, except those in use");
  arguments.Parse();
  if (age != "0" && !age.empty() && std::isdigit(age.back()) != 0)
    Fail("--older-than {0} has no unit; write {0}d or {0}h", age);
  const client::Pruned pruned = client::ResultOf(
      client::PruneRuns(OwnInstance(), NowMs() - static_cast<int64_t>(ParseDuration(age)), force));
  Say(fmt::format("removed {} older than {}; --older-than sets the age", Count(pruned.runs, "run"), age));
  if (pruned.spared > 0) {
    Say(fmt::format("spared {} with changes that have not been applied, or paused; --force removes those too",
                    Count(pruned.spared, "run")));
  }
  if (caches) Say("removed " + Count(client::RemoveCaches(OwnInstance()), "cache"));
  return SayFailures(pruned.failures);
}

}  // namespace cordon::cli
