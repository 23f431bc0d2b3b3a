// The commands that show, apply and take back a run's changes.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <ranges>

#include "cli/commands/commands.h"
#include "cli/options/chosen_run.h"
#include "cli/tty/output.h"
#include "cli/tty/pager.h"
#include "client/changes/apply.h"
#include "client/changes/patch.h"
#include "client/host/async_io.h"
#include "client/journal/journal.h"
#include "client/policy/values.h"
#include "client/runs/stored_runs.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

// The arguments that `diff` and `apply` share, and what they lead to.
class ChosenChanges {
 public:
  explicit ChosenChanges(Arguments& arguments) {
    arguments.Optional("RUN", run_, "A name or an id (this project's latest run)");
    arguments.Optional("PATH", options_.paths, "Only these files, as git's pathspecs, and no history");
    arguments.Flag("--ignored", options_.with_ignored, "Include files that git ignores");
    arguments.Flag("--again", again_, "Include what has already been applied");
    arguments.Json(json);
  }

  client::Review& Open(const Arguments& arguments, client::KeptChanges::Moment moment, bool again = false) {
    std::signal(SIGPIPE, SIG_IGN);  // Or a scratch repository would be left behind.
    std::signal(SIGXFSZ, SIG_IGN);
    if (!run_.empty()) options_.paths.insert(options_.paths.begin(), run_);
    const StoredRun run = ChooseRun(options_.paths);
    std::ranges::copy(arguments.after_dashes(), std::back_inserter(options_.paths));
    kept_.emplace(OwnInstance(), BecomeOwner(run), run, again || again_, moment);
    if (kept_->trees().empty())
      Say("that run changed nothing, or ran in place; `cordon ps --all` shows which have kept changes");
    return review_.emplace(*kept_, options_);
  }

  std::string Workspace() const { return kept_->trees().empty() ? "" : kept_->trees().front().tree().path; }
  bool IsAllApplied() const {
    const auto is_empty = [](const client::Selection& selection) { return selection.edits.empty(); };
    return kept_->run().work.applied && !again_ && std::ranges::all_of(review_->selections(), is_empty) &&
           review_->HistoryNotes().empty();
  }

  bool json = false;

 private:
  std::string run_;
  client::ReviewOptions options_;
  bool again_ = false;
  std::optional<client::KeptChanges> kept_;
  std::optional<client::Review> review_;
};

constexpr const char* kNothingNew = "nothing is new since the last apply; --again includes what was applied";

json::object ObjectOf(const std::map<std::string, std::string>& values) {
  json::object object;
  for (const auto& [key, value] : values) object[key] = value;
  return object;
}

json::array PathsOf(const client::Review& review,
                    const std::function<const std::vector<std::string>&(const client::Selection&)>& which) {
  json::array paths;
  for (const client::Selection& selection : review.selections()) {
    for (const std::string& path : which(selection)) paths.emplace_back(selection.prefix + path);
  }
  return paths;
}

json::object ReviewAsJson(const client::Review& review, const std::string& workspace) {
  json::array files;
  uint64_t ignored = 0;
  for (const client::Selection& selection : review.selections()) {
    ignored += selection.ignored.size();
    for (const client::Edit& edit : selection.edits) {
      if (edit.IsFolderOnly()) continue;
      const FileState& after = edit.after.state;
      const char* present = edit.before.state.HasContent() ? "modified" : "added";
      files.push_back({{"path", selection.prefix + edit.path},
                       {"change", after.HasContent() ? present : "deleted"},
                       {"size", after.size}});
    }
  }
  json::object refs;
  for (const client::History& history : review.histories()) {
    for (const client::RefMove& move : history.moves()) refs[history.Prefix() + move.name] = move.to;
    for (const std::string& name : history.removed()) refs[history.Prefix() + name] = "";
    for (const client::Stash& stash : history.stashes()) refs[history.Prefix() + "refs/stash"] = stash.id;
    for (const client::RunCheckout& checkout : history.checkouts()) {
      if (checkout.has_changed && checkout.after.branch.empty())
        refs[history.Prefix() + "HEAD"] = checkout.after.commit;
    }
  }
  return {{"workspace", workspace},
          {"files", std::move(files)},
          {"refs", std::move(refs)},
          {"withheld", PathsOf(review, &client::Selection::withheld)},
          {"damaged", PathsOf(review,
                              [](const client::Selection& selection) -> const auto& {
                                return selection.tree->damaged();
                              })},
          {"ignored", ignored}};
}

// Asks about each hunk as `git add --patch` does.
class HunkPrompt {
 public:
  explicit HunkPrompt(PatchOutput& output) : output_(&output) {}

  bool operator()(const client::HunkQuestion& question) {
    if (has_quit_ || question.path == settled_path_) return !has_quit_ && settled_answer_;
    output_->Write(question.text);
    for (std::string line;;) {
      Print("Apply this hunk [y,n,a,d,q]? ");
      const char answer = std::getline(std::cin, line) ? Lowercase(Trim(line))[0] : 'q';
      has_quit_ = answer == 'q';
      settled_answer_ = answer == 'y' || answer == 'a';
      if (answer == 'a' || answer == 'd') settled_path_ = question.path;
      if (answer != '\0' && std::string_view("ynadq").contains(answer)) return settled_answer_;
      Print(
          "y: this hunk; n: not this one; a: the rest of this file; d: no more of this file; q: no more at "
          "all\n");
    }
  }

 private:
  PatchOutput* output_;
  bool has_quit_ = false;
  std::string settled_path_;
  bool settled_answer_ = false;
};

void Report(const client::ApplyResult& applied, const client::ApplyOptions& options,
            const std::string& workspace) {
  const bool is_stopped = !applied.conflicts.empty() && !options.with_conflicts;
  for (const auto& [what, why] : applied.conflicts) Say(fmt::format("conflict: {}: {}", what, why));
  if (is_stopped) {
    Say("nothing is applied; --conflicts applies with markers, and --branch NAME puts the work on a branch");
    return;
  }
  std::ranges::for_each(applied.notes, Say);
  if (options.is_dry_run) {
    for (const auto& [path, change] : applied.files)
      Print(fmt::format("{:<8} {}\n", change, Printable(path)));
    for (const auto& [name, value] : applied.refs)
      Print(fmt::format("{:<8} {} {}\n", "set", Printable(name), Printable(value)));
  } else if (!options.branch.empty()) {
    Say(fmt::format("the run's work is on the branch {}; your files are as they were", options.branch));
  } else {
    Say(fmt::format("applied {}{} to {}{}", Count(applied.files.size(), "file"),
                    applied.changes_git ? " and the git history" : "", workspace,
                    applied.conflicts.empty() ? ""
                                              : ", with " + Count(applied.conflicts.size(), "conflict") +
                                                    "; `cordon undo` takes it back"));
  }
}

}  // namespace

int DiffCommand(Arguments& arguments) {
  ChosenChanges chosen(arguments);
  bool stat = false;
  bool commits = false;
  bool no_pager = false;
  std::string colour = "auto";
  arguments.Flag("--stat", stat, "Only the files and their counts");
  arguments.Flag("--commits", commits, "The run's commits instead, each with its patch");
  arguments.Flag("--no-pager", no_pager, "Do not use git's pager");
  arguments.Option("--color", colour, "WHEN", "always, never or auto (auto)");
  arguments.Parse();
  colour = client::OneOf(colour, {"always", "never", "auto"});
  const client::Review& review = chosen.Open(arguments, client::KeptChanges::Moment::kNow);
  review.kept().NoteShown();
  if (chosen.json) {
    Print(JsonLine(ReviewAsJson(review, chosen.Workspace())));
    return 0;
  }
  PatchOutput output(review.kept().environment(), chosen.Workspace(), !no_pager, colour);
  const auto whole = output.is_for_person() ? client::PatchForm::kText : client::PatchForm::kBinary;
  try {
    (commits ? client::WriteCommits : client::WritePatch)(review, stat ? client::PatchForm::kStat : whole,
                                                          std::bind_front(&PatchOutput::Write, &output));
    for (const auto& notes : {review.HistoryNotes(), review.LeftOutNotes()})
      std::ranges::for_each(notes, std::bind_front(&PatchOutput::Note, &output));
  } catch (const Error& error) {
    pollfd out{STDOUT_FILENO, 0, 0};
    if (!client::IsBrokenPipe(error) || (!output.is_for_person() && poll(&out, 1, 0) == 0))
      throw;  // A reader may stop early.
  }
  if (chosen.IsAllApplied()) Say(kNothingNew);
  return 0;
}

int ApplyCommand(Arguments& arguments) {
  ChosenChanges chosen(arguments);
  client::ApplyOptions options;
  bool picks = false;
  arguments.Flag("-n,--dry-run", options.is_dry_run, "List what it would do, and change nothing");
  arguments.Option("--branch", options.branch, "NAME",
                   "Put the work on this branch, and leave your files alone");
  arguments.Flag("-p,--patch", picks, "Ask about each hunk, and leave the history out");
  arguments.Flag("--conflicts", options.with_conflicts, "Apply in spite of conflicts, with markers");
  arguments.Parse();
  if (picks && chosen.json) Fail("--patch asks questions, so it does not go with --json");
  client::Review& review =
      chosen.Open(arguments, client::KeptChanges::Moment::kShown, !options.branch.empty());
  if (review.kept().trees().empty() && !chosen.json) return 0;
  if (picks) {
    PatchOutput output(review.kept().environment(), chosen.Workspace(), false, "auto");
    client::PickHunks(review, HunkPrompt(output));
  }
  const client::ApplyResult applied = client::Apply(review, options);
  std::ranges::for_each(review.LeftOutNotes(), Say);
  if (chosen.json) {
    Print(JsonLine({{"applied", applied.is_done},
                    {"files", ObjectOf(applied.files)},
                    {"refs", ObjectOf(applied.refs)},
                    {"conflicts", ObjectOf(applied.conflicts)}}));
  } else if (options.branch.empty() && !picks && chosen.IsAllApplied()) {
    Say(kNothingNew);
  } else {
    Report(applied, options, chosen.Workspace());
  }
  const bool is_sound =
      std::ranges::all_of(review.histories(),
                          [](const client::History& history) { return history.refused().empty(); }) &&
      std::ranges::all_of(review.kept().trees(),
                          [](const client::KeptTree& tree) { return tree.damaged().empty(); });
  return applied.conflicts.empty() && is_sound ? 0 : 1;
}

int UndoCommand(Arguments& arguments) {
  std::vector<std::string> words;
  client::UndoOptions options;
  arguments.Optional("RUN", words, "The run that was applied last (any, in the project that you stand in)");
  arguments.Flag("--force", options.may_lose_work,
                 "Though the run has been removed, so that its work is lost");
  arguments.Parse();
  fs::path workspace = words.empty() ? OwnEnvironment().folder : fs::path();
  while (workspace.has_relative_path() &&
         !StatusAt(AT_FDCWD, client::Project::FolderOf(OwnInstance(), workspace)))
    workspace = workspace.parent_path();
  client::Environment environment = OwnEnvironment();
  if (!workspace.has_relative_path()) {
    const bool is_named = !words.empty() && words.front() != "last";
    const StoredRun run = ChooseRun(words);
    if (is_named) options.run = run.id;
    environment = BecomeOwner(run);
    workspace = run.work.project;
  }
  const client::Project project(OwnInstance(), workspace);
  try {
    Say(fmt::format("took back the apply of run {} in {}",
                    client::UndoLastApply(OwnInstance(), environment, project, *project.Lock(), options).run,
                    workspace.native()));
    return 0;
  } catch (const Error& error) {
    if (error.code() != Code::kConflict) throw;
    Say(error.what());
    return 1;
  }
}

}  // namespace cordon::cli
