// The commands that save a live run in order to go on from there.
#include <unistd.h>

#include <list>

#include "cli/commands/commands.h"
#include "cli/commands/foreground_run.h"
#include "cli/options/policy_options.h"
#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "client/session/holder.h"
#include "client/session/snapshots.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

constexpr uint64_t kMostForks = 1000;

// Each fork has a holder of its own, which prints its id.
Process StartFork(RunArguments run, const client::SnapshotDraft& draft, const client::SnapshotNote& note) {
  return Process::Fork(0, [&] {
    _exit(HoldRun(std::move(run), [&](const client::Environment& /*environment*/, RunArguments& given) {
      given.from.emplace(draft.folder(), note);
      given.inherited = {note.recipe->tokens, note.recipe->image};
      if (note.memory) given.RestoreMemory();
    }));
  });
}

}  // namespace

int PauseCommand(Arguments& arguments) {
  std::vector<std::string> runs;
  arguments.Required("RUN", runs);
  arguments.Examples({"cordon pause dev && cordon resume -d dev"});
  arguments.Parse();
  int status = 0;
  for (const std::string& run : runs) {
    try {
      client::ResultOf(client::RequestPause(OwnInstance(), run));
    } catch (const Error& error) {
      SayFailure(Failure::Of(error));
      status = client::kCordonFailed;
    }
  }
  return status;
}

int ForkCommand(Arguments& arguments) {
  std::string parent;
  std::string count_text = "1";
  std::string name;
  bool files = false;
  client::PolicyOptions policy;
  arguments.Required("RUN", parent);
  arguments.Option("--count", count_text, "N", "How many copies to make (1)");
  arguments.Option("--name", name, "NAME", "Name the copy so, or several NAME-1, NAME-2 and so on");
  arguments.Flag("--files", files, "Copy only its files, and none of its programs");
  AddPolicyOptions(arguments, policy, true);
  arguments.Examples({"cordon fork dev --count 3", "cordon fork dev --budget 2 -- ./try.sh"});
  const std::vector<std::string> command = arguments.ParseWithCommand();
  const uint64_t count = ParseCount(count_text);
  if (count == 0 || count > kMostForks) Fail("--count must be from 1 to {}", kMostForks);
  ValidateRunName(name.empty() || count == 1 ? name : fmt::format("{}-{}", name, count));
  client::PolicyLayer more = client::PolicyLayer::Read(OwnEnvironment(), policy);

  const StoredRun run = client::ResultOf(client::FindStoredRun(OwnInstance(), parent));
  if (!run.is_live && !run.work.is_paused)
    Fail(Code::kNotFound, "run {0} has ended; for copies of its files: cordon snapshot {0} NAME", run.id);
  const client::SnapshotDraft draft(OwnInstance());
  const client::SnapshotNote note =
      client::SaveRun(OwnInstance(), OwnEnvironment(), run,
                      files ? client::Saving::kFiles : client::Saving::kMemory, draft, true);
  if (more.flags.contains("budget")) fs::remove(draft.folder() / client::SavedRun::kTallies);
  std::vector<client::PolicyLayer> layers = note.recipe.value().layers;
  layers.push_back({more.folder, {}, {{"no-publish", {""}}}});  // The parent has those ports.
  layers.push_back(std::move(more));

  std::list<Process> starting;
  int status = 0;
  uint64_t started = 0;
  const auto await_oldest = [&] {
    const int its_status = starting.front().Wait();
    started += its_status == 0 ? 1 : 0;
    status = std::max(status, its_status);
    starting.pop_front();
  };
  for (uint64_t number = 1; number <= count && status == 0; ++number) {
    RunArguments copy{.layers = layers, .name = name, .command = command, .detach = true};
    if (!name.empty() && count > 1) copy.name += fmt::format("-{}", number);
    starting.push_back(StartFork(std::move(copy), draft, note));
    if (starting.size() == client::StartsAtOnce()) await_oldest();
  }
  while (!starting.empty()) await_oldest();
  if (started > 0 && started < count)
    Say(fmt::format("only {} of {} copies started, and they go on", started, count));
  return status;
}

}  // namespace cordon::cli
