// The commands for what a run left.

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/session/run.h"
#include "client/session/stored_runs.h"
#include "client/workspace/apply.h"
#include "client/workspace/kept_history.h"
#include "client/workspace/patch.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

// The arguments that `diff` and `apply` share.
struct ChosenChanges {
  std::string run;
  std::vector<std::string> paths;

  explicit ChosenChanges(Arguments& arguments) {
    arguments.Required("RUN", run);
    arguments.Optional("PATH", paths, "Only these");
  }

  // As git does, it takes paths after `--` too.
  client::KeptChanges Open(const Arguments& arguments) {
    std::ranges::copy(arguments.after_dashes(), std::back_inserter(paths));
    return client::ResultOf(client::OpenChanges(OwnInstance(), OwnEnvironment(), run, paths));
  }
};

// For a terminal: the files are the agent's, so their escapes are spelled out, and the colours are ours.
class ColouredPatch {
 public:
  void operator()(std::string_view piece) {
    pending_ += piece;
    if (!piece.contains('\n')) return;
    const std::string text = std::exchange(pending_, {});
    auto lines = Split(text, '\n');
    pending_ = lines.back();
    lines.pop_back();
    std::string shown;
    for (const auto line : lines) {
      static const std::map<char, int> kColours = {{'+', 32}, {'-', 31}, {'@', 36}, {'d', 1}};
      const auto colour = has_colours_ && !line.empty() ? kColours.find(line[0]) : kColours.end();
      const std::string plain = Replaced(Printable(line), "\\x09", "\t");
      shown +=
          colour == kColours.end() ? plain + "\n" : fmt::format("\033[{}m{}\033[m\n", colour->second, plain);
    }
    Print(shown);
  }

 private:
  bool has_colours_ = OwnEnvironment().Get("NO_COLOR").empty();
  std::string pending_;
};

void PrintPatch(const client::KeptChanges& kept, bool stat) {
  using client::PatchForm;
  std::signal(SIGPIPE, SIG_IGN);  // Or the scratch repository would be left behind.
  try {
    if (isatty(STDOUT_FILENO) != 0) {
      client::WritePatch(kept, stat ? PatchForm::kStat : PatchForm::kText, ColouredPatch());
    } else {
      client::WritePatch(kept, stat ? PatchForm::kStat : PatchForm::kBinary,
                         [](std::string_view piece) { Print(piece); });
    }
  } catch (const Error& error) {
    pollfd out{STDOUT_FILENO, 0, 0};
    if (!client::IsBrokenPipe(error) || poll(&out, 1, 0) == 0) throw;  // A reader may stop early.
  }
}

void PrintChangesAsJson(const client::KeptChanges& kept, const client::KeptHistory& history) {
  json::object refs;
  for (const client::MovedRef& moved : history.refs()) refs[moved.Name()] = moved.to;
  json::array files;
  for (const Change& change : kept.files()) {
    if (change.IsFolderOnly()) continue;
    const char* present = change.before.mode == 0 ? "added" : "modified";
    files.push_back({{"path", change.path},
                     {"change", change.after.mode == 0 ? "deleted" : present},
                     {"size", change.after.size}});
  }
  Print(JsonLine({{"workspace", kept.workspace().native()},
                  {"files", files},
                  {"refs", refs},
                  {"withheld", json::array(kept.withheld().begin(), kept.withheld().end())}}));
}

// Returns the exit status.
int SayFailures(const std::vector<Failure>& failures) {
  std::ranges::for_each(failures, SayFailure);
  return failures.empty() ? 0 : client::kCordonFailed;
}

}  // namespace

int DiffCommand(Arguments& arguments) {
  ChosenChanges chosen(arguments);
  bool json = false;
  bool stat = false;
  arguments.Json(json);
  arguments.Flag("--stat", stat, "Only the files and their counts");
  arguments.Parse();

  client::KeptChanges kept = chosen.Open(arguments);
  const client::KeptHistory history(kept);
  if (json) {
    PrintChangesAsJson(kept, history);
    return 0;
  }
  PrintPatch(kept, stat);
  for (const client::MovedRef& moved : history.refs()) {
    if (moved.to.empty()) continue;
    Say(fmt::format("git: the run left {} at {}, and {}", moved.Name(), moved.to,
                    moved.from.empty() ? "it is new" : "yours is at " + moved.from));
  }
  history.AnnounceWhatStays();
  client::AnnounceWithheld(OwnEnvironment(), kept.withheld());
  return 0;
}

int ApplyCommand(Arguments& arguments) {
  ChosenChanges chosen(arguments);
  arguments.Parse();
  return client::Apply(chosen.Open(arguments)) ? 0 : 1;
}

int RemoveCommand(Arguments& arguments) {
  std::vector<std::string> runs;
  arguments.Required("RUN", runs);
  arguments.Parse();
  return SayFailures(client::ResultOf(client::RemoveRuns(OwnInstance(), runs)));
}

int PruneCommand(Arguments& arguments) {
  std::string age = "7d";
  arguments.Option("--older-than", age, "TIME", "0 removes every ended run (7d)");
  arguments.Parse();
  if (age != "0" && !age.empty() && std::isdigit(age.back()) != 0)
    Fail("--older-than {0} has no unit; write {0}d or {0}h", age);
  const client::Pruned pruned =
      client::ResultOf(client::PruneRuns(OwnInstance(), NowMs() - static_cast<int64_t>(ParseDuration(age))));
  Say(fmt::format("removed {} older than {}, {} with kept changes; --older-than sets the age",
                  Count(pruned.runs, "run"), age, pruned.with_changes));
  return SayFailures(pruned.failures);
}

}  // namespace cordon::cli
