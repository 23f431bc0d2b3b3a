// The commands that start a run.
#include <unistd.h>

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/foreground_run.h"
#include "cli/options/policy_options.h"
#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "common/base/toml_reader.h"

namespace cordon::cli {
namespace {

struct Parsed {
  RunArguments run;
  client::PolicyOptions policy;
  std::string snapshot;
  bool files = false;
  bool trusts_memory = false;
};

// Docker's short flags are left out for an agent, whose own -p would be taken for a port.
Parsed ParseRunArguments(Arguments& arguments, bool has_dockers_flags) {
  Parsed given;
  RunArguments& run = given.run;
  arguments.Option("--name", run.name, "NAME", "A name to know the run by");
  arguments.Flag("-d,--detach", run.detach,
                 "Print the run's id, and leave it running; it then needs no command");
  arguments.Flag("-t,--tty", run.terminal, "Give a detached run a terminal, for `cordon attach`");
  arguments.Flag("--rm", run.remove, "Remove the run when it ends, unless it has changes");
  arguments.Flag("--json", run.json, "Print that id as JSON; it needs --detach");
  arguments.Option("--report", run.report, "FILE", "Write how the run ended, and what it spent, as JSON");
  arguments.Option("--from", given.snapshot, "SNAPSHOT",
                   "Start from a snapshot: its files, and any programs that it has");
  arguments.Flag("--files", given.files, "Take only the files of a snapshot or a paused run");
  arguments.Flag("--trust-memory", given.trusts_memory, "Restore the memory of a snapshot that was imported");
  AddPolicyOptions(arguments, given.policy, has_dockers_flags);
  bool is_interactive = false;
  std::vector<std::string> volumes;
  if (has_dockers_flags) {
    arguments.Flag("-i,--interactive", is_interactive, "Does nothing, as stdin is always passed on");
    arguments.Option("-v,--volume", volumes, "SRC:DST",
                     "Says which of --workspace, --mount and --cache to use");
  }
  run.command = arguments.ParseWithCommand();
  if (!volumes.empty()) {
    Fail(
        "no folder is written to unless you say so; use --workspace DIR for a project, --mount SRC:DST to "
        "read, "
        "--mount SRC:DST:rw to review changes, or --cache NAME:PATH for a named volume");
  }
  if (run.json && !run.detach) Fail("--json requires --detach; for how a run ended, use --report FILE");
  return given;
}

// What a policy file has ceased to allow must not live on in a snapshot. One that is gone counts as it was.
std::vector<client::PolicyLayer> WithTodaysFiles(std::vector<client::PolicyLayer> layers) {
  for (client::PolicyLayer& layer : layers) {
    for (auto& [name, text] : layer.documents) {
      const fs::path file = fs::path(layer.folder) / name;
      std::error_code gone;
      if (!IsWithin(file, "/dev") && !IsWithin(file, "/proc") && fs::is_regular_file(file, gone))
        text = ReadFile(file, kMaxTomlSize);
    }
  }
  return layers;
}

int Start(Parsed given) {
  return HoldRun(std::move(given.run), [&](const client::Environment& environment, RunArguments& run) {
    run.layers = {client::PolicyLayer::Read(environment, given.policy)};
    if (given.snapshot.empty()) return;
    const client::SnapshotNote& note = run.from.emplace(OwnInstance(), given.snapshot).note();
    run.inherited.image = note.pinned_image();
    const bool has_memory = note.memory && !given.files;
    if (has_memory && note.is_imported && !given.trusts_memory) {
      Fail(Code::kCannotRestore,
           "imported memory is also the state of the sandbox's kernel, so it gives its maker more than a "
           "program has; "
           "give --trust-memory if you trust them, or --files");
    }
    if (has_memory) run.RestoreMemory();
    if (has_memory && note.recipe) {
      const std::vector<client::PolicyLayer> saved = WithTodaysFiles(note.recipe->layers);
      run.layers.insert(run.layers.begin(), saved.begin(), saved.end());
    } else {
      run.layers.insert(run.layers.begin(), run.from->NeededPolicy(environment.folder));
    }
  });
}

StoredRun ChooseResumable(const std::string& name) {
  auto runs = client::StoredRunsNow(OwnInstance());
  const auto saved = client::SavedRun::All(OwnInstance());
  std::erase_if(runs, [&](const StoredRun& run) { return !saved.contains(run.id); });
  if (name != "last") {
    // A resume that failed to start has the name too.
    StoredRun named = client::ResultOf(client::FindStoredRun(OwnInstance(), name));
    std::erase_if(runs, [&](const StoredRun& run) { return run.name != name; });
    return named.is_live || runs.empty() ? named : runs.back();
  }
  const StoredRun* latest = client::LatestRun(runs, OwnEnvironment().folder);
  if (!latest) Fail(Code::kNotFound, "you have no run to resume; start one, as with: cordon claude");
  // A run is resumed only once, and in its own project.
  if (!latest->work.project.empty() && !IsWithin(OwnEnvironment().folder, latest->work.project)) {
    Fail(Code::kNotFound, "this folder has no run to resume; your latest is in {}: cordon resume {}",
         latest->work.project, latest->id);
  }
  return *latest;
}

// What goes on with the conversation, or else what the run was started with.
std::vector<std::string> CommandToResume(const client::Environment& environment, const client::Recipe& recipe,
                                         bool may_idle) {
  if (const std::string agent = client::OutlineOf(environment, recipe.layers).agent; !agent.empty()) {
    std::vector<std::string> command = client::FindAgent(environment, agent).resume_arguments;
    command.insert(command.begin(), agent);
    return command;
  }
  if (!recipe.program.empty()) return {recipe.program};
  if (!may_idle)
    Fail("a command's arguments are not kept; give it again after --, such as: cordon resume -- bash");
  return {};
}

}  // namespace

int RunCommand(Arguments& arguments) {
  arguments.Examples({"cordon run --workspace . --packages npm -- npm test",
                      "cordon run --image python:3 --allow pypi.org -- python",
                      "cordon run -dt --name dev --workspace . -- bash"});
  return Start(ParseRunArguments(arguments, true));
}

int AgentCommand(Arguments& arguments) {
  const std::string agent = arguments.chosen();
  arguments.Examples({fmt::format("cordon {} --budget 5", agent),
                      fmt::format("cordon {0} --packages npm -- ARGUMENTS-FOR-{0}", agent)});
  Parsed given = ParseRunArguments(arguments, false);
  given.policy.flags["agent"] = {agent};
  if (given.policy.flags["workspace"].empty()) given.policy.flags["workspace"] = {"."};
  given.run.terminal = given.run.terminal || given.run.command.empty();
  given.run.command.insert(given.run.command.begin(), agent);
  return Start(std::move(given));
}

int ResumeCommand(Arguments& arguments) {
  std::string name = "last";
  bool update = false;
  arguments.Optional("RUN", name, "A name or an id (this project's latest)");
  arguments.Flag("--update", update, "Take in what you have changed in the workspace meanwhile");
  arguments.Examples({"cordon resume", "cordon resume --update --budget 10",
                      "cordon resume -- -p 'now add tests'", "cordon resume feat -- bash"});
  Parsed given = ParseRunArguments(arguments, false);
  return HoldRun(std::move(given.run), [&](const client::Environment& environment, RunArguments& run) {
    if (!given.snapshot.empty())
      Fail("a resumed run has its own files; for a snapshot's, use: cordon run --from");
    StoredRun earlier = ChooseResumable(name);
    if (earlier.is_live) {
      Fail("run {0} is live; `cordon attach {0}` shows its terminal, and `cordon kill {0}` ends it",
           earlier.id);
    }
    client::SavedRun saved(client::SavedRun::Find(OwnInstance(), earlier.id));
    const client::Recipe recipe = saved.ReadRecipe();
    if (earlier.work.is_paused) run.from.emplace(OwnInstance(), client::PausedRun{earlier.id});
    if (run.from && !given.files) {
      if (update)
        Fail("the paused programs know the workspace as it was; to end them and update it, add --files");
      // Its end would be the run's, and the memory would go with that.
      if (!run.command.empty()) {
        Fail(
            "a paused run goes on with its own command; use `cordon resume -d` and `cordon exec`, or add "
            "--files");
      }
      run.RestoreMemory();
    } else if (run.command.empty() ||
               run.command.front().starts_with('-')) {  // Flags alone are for the same program.
      run.terminal = run.terminal || run.command.empty();
      const auto start = CommandToResume(environment, recipe, run.detach && run.command.empty());
      run.command.insert(run.command.begin(), start.begin(), start.end());
    }
    run.layers = recipe.layers;
    run.inherited.tokens.insert(recipe.tokens.begin(), recipe.tokens.end());
    run.inherited.image = recipe.image;
    if (auto more = client::PolicyLayer::Read(environment, given.policy);
        !more.flags.empty() || !more.documents.empty())
      run.layers.push_back(std::move(more));
    if (run.name.empty()) run.name = earlier.name;
    run.resumes.emplace(std::move(earlier), std::move(saved), update);
  });
}

}  // namespace cordon::cli
