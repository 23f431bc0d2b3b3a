#include "client/workspace/apply.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "client/workspace/git_files.h"
#include "client/workspace/kept_history.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

// The same on every try, so that the next one replaces what an interrupted one left.
constexpr const char* kDraft = ".cordon-apply";

enum class Standing : uint8_t { kToDo, kDone, kConflict };
enum class AfterFailure : uint8_t { kGoOn, kStop };

mode_t PlainMode(const FileState& state) {
  return state.mode & (S_ISDIR(state.mode) ? ACCESSPERMS | S_ISVTX | S_ISGID : ACCESSPERMS);
}

class Applier {
 public:
  Applier(const KeptChanges& kept, AfterFailure after_failure)
      : kept_(&kept), after_failure_(after_failure), owner_(StatusOf(*Open(kept.workspace(), O_PATH))) {}

  Standing StandingOf(const Change& change) const {
    const auto [folder, name] = kept_->Locate(change.path);
    const FileState now = FileState::Of(StatusAt(*folder, name));
    if (HasContent(*folder, name, now, change) && PlainMode(now) == PlainMode(change.after))
      return Standing::kDone;
    // An earlier try may have stopped between removing one kind of thing and making another.
    const bool is_midway =
        (now.mode == 0 && change.before.mode != 0 && change.before.Type() != change.after.Type()) ||
        (S_ISDIR(now.mode) && S_ISDIR(change.after.mode));
    return (now == change.before && !change.contested) || is_midway ? Standing::kToDo : Standing::kConflict;
  }

  // A new file may be a renamed one, so if it is not written, no file of its size is removed.
  void NoteUnwritten(const Change& change) {
    if (change.before.mode == 0 && !change.IsFolderOnly()) unwritten_sizes_.insert(change.after.size);
  }

  // Returns the paths that could not be done. What is in nothing's way is removed last, once all that takes
  // its place is there.
  std::set<std::string> Do(const std::vector<const Change*>& changes) {
    std::set<fs::path> in_the_way;
    for (const Change* change : changes) {
      const bool is_replaced =
          change->after.mode != 0 && S_ISDIR(change->before.mode) != S_ISDIR(change->after.mode);
      if (is_replaced ||
          (change->after.mode == 0 && in_the_way.contains(fs::path(change->path).parent_path())))
        in_the_way.insert(change->path);
    }
    const auto backwards = changes | std::views::reverse;
    for (const Change* change : backwards) {
      if (in_the_way.contains(change->path)) Attempt(*change, Step::kClear);
    }
    for (const Change* change : changes) Attempt(*change, Step::kMake);
    for (const Change* change : backwards) {
      if (change->after.mode == 0) Attempt(*change, Step::kClear);
    }
    for (const Change* change : backwards) Attempt(*change, Step::kClose);
    return failed_;
  }

 private:
  enum class Step { kClear, kMake, kClose };

  bool HasContent(int folder, const std::string& name, const FileState& now, const Change& change) const {
    if (now.Type() != change.after.Type() || now.size != change.after.size) return false;
    if (S_ISLNK(now.mode)) return ReadLinkAt(folder, name) == kept_->TextOf(change);
    const Fd file = S_ISREG(now.mode) ? OpenBeneath(folder, name, O_RDONLY) : Fd();
    return !S_ISREG(now.mode) || (file && HaveSameBytes({*file, 0, now.size}, kept_->ContentOf(change)));
  }

  void Attempt(const Change& change, Step step) {
    if (after_failure_ == AfterFailure::kStop ? !failed_.empty() : failed_.contains(change.path)) return;
    try {
      const auto [folder, name] = kept_->Locate(change.path);
      if (!folder && (change.after.mode == 0 || step == Step::kClear)) return;
      if (!folder) Fail("its folder is gone, or is now a link");
      const OpenedUp opened(*folder);  // Go's and git's are read-only.
      if (step == Step::kClear) Clear(*folder, name, change);
      if (step == Step::kMake) Make(*folder, name, change);
      if (step == Step::kClose) Close(*folder, name, change);
    } catch (const Error& error) {
      kept_->environment().Notify(fmt::format("{}: {}", change.path, error.what()));
      failed_.insert(change.path);
      NoteUnwritten(change);
    }
  }

  // A file or link is replaced at one stroke, and needs no clearing.
  void Clear(int folder, const std::string& name, const Change& change) const {
    const auto now = StatusAt(folder, name);
    if (!now || (change.after.mode != 0 && S_ISDIR(now->st_mode) == S_ISDIR(change.after.mode))) return;
    if (change.after.mode == 0 && !change.IsFolderOnly() && unwritten_sizes_.contains(change.before.size))
      Fail("not removed, as it may have been renamed to what could not be written");
    // A folder that the user has put something in stays.
    if (unlinkat(folder, name.c_str(), S_ISDIR(now->st_mode) ? AT_REMOVEDIR : 0) < 0 &&
        (errno != ENOTEMPTY || change.after.mode != 0))
      Check(-1, "remove it");
  }

  void Make(int folder, const std::string& name, const Change& change) const {
    if (change.after.mode == 0) return;
    const auto old = StatusAt(folder, name);
    const bool is_folder = S_ISDIR(change.after.mode);
    if (is_folder && old) return;
    const char* made = is_folder ? name.c_str() : kDraft;
    unlinkat(folder, kDraft, 0);
    if (is_folder) {
      Check(mkdirat(folder, made, S_IRWXU), "make it");
    } else if (S_ISLNK(change.after.mode)) {
      Check(symlinkat(kept_->TextOf(change).c_str(), folder, made), "make it");
    } else {
      const Fd file = OpenBeneath(folder, made, O_WRONLY | O_CREAT | O_EXCL, 0600);
      CopyExtent(kept_->ContentOf(change), Check(*file, "write it"), 0);
      Check(ftruncate(*file, static_cast<off_t>(change.after.size)), "write it");
      Check(fchmod(*file, PlainMode(change.after)), "set its mode");
    }
    if (geteuid() == 0) {
      Check(fchownat(folder, made, old.value_or(owner_).st_uid, old.value_or(owner_).st_gid,
                     AT_SYMLINK_NOFOLLOW),
            "set its owner");
    }
    if (!is_folder) Check(renameat(folder, made, folder, name.c_str()), "replace it");
  }

  static void Close(int folder, const std::string& name, const Change& change) {
    if (S_ISDIR(change.after.mode))
      Check(fchmodat(folder, name.c_str(), PlainMode(change.after), AT_SYMLINK_NOFOLLOW), "set its mode");
  }

  const KeptChanges* kept_;
  AfterFailure after_failure_;
  struct stat owner_;  // Whose the new files are, when root applies them.
  std::set<std::string> failed_;
  std::set<uint64_t> unwritten_sizes_;
};

struct Plan {
  std::vector<const Change*> changes;
  std::vector<std::string> left;  // Each says what is left alone, and why.
};

Plan PlanFiles(const KeptChanges& kept, Applier& applier) {
  Plan plan;
  std::set<fs::path> blocked;
  for (const Change& change : kept.files()) {
    const bool is_below_blocked = blocked.contains(fs::path(change.path).parent_path());
    const Standing standing = is_below_blocked ? Standing::kConflict : applier.StandingOf(change);
    if (standing == Standing::kToDo) plan.changes.push_back(&change);
    if (standing != Standing::kConflict) continue;
    blocked.insert(change.path);
    applier.NoteUnwritten(change);
    if (is_below_blocked) continue;
    plan.left.push_back(fmt::format(
        "{}: left alone, as it has been changed outside the run; `cordon diff` shows the run's version",
        change.path));
  }
  return plan;
}

// The parts of one repository's history, of which a conflict holds back the whole: the objects, each ref
// with its log, and the checkout, which is HEAD with its log, its branch and the index.
class HistoryPlanner {
 public:
  HistoryPlanner(const KeptChanges& kept, const Applier& applier) : kept_(&kept), applier_(&applier) {}

  // With the folders of all parts.
  std::vector<const Change*> Objects(const KeptHistory& history) const {
    std::vector<const Change*> objects;
    for (const auto& [path, change] : history.changes()) {
      if (IsObjectOrFolder(change) && applier_->StandingOf(change) == Standing::kToDo)
        objects.push_back(&change);
    }
    return objects;
  }

  Plan Rest(const KeptHistory& history) {
    std::map<std::string, std::vector<const Change*>> parts;
    for (const auto& [path, change] : history.changes()) {
      if (!IsObjectOrFolder(change)) parts[PartOf(change)].push_back(&change);
    }
    Plan plan;
    for (const auto& [name, changes] : parts) {
      // `git status` alone rewrites the index.
      if (history.changes().size() == 1 && changes.front()->path.ends_with("/index")) continue;
      if (std::ranges::none_of(changes, [this](const Change* change) { return Conflicts(*change); })) {
        std::ranges::copy_if(changes, std::back_inserter(plan.changes), [&](const Change* change) {
          return applier_->StandingOf(*change) == Standing::kToDo || IsStaleIndex(*change);
        });
      } else if (std::ranges::any_of(changes, MovesRef)) {
        plan.left.push_back(
            fmt::format("{} is left alone, as git has changed it outside the run; `cordon diff --stat` names "
                        "the run's last commit",
                        name));
      }
    }
    return plan;
  }

 private:
  static bool IsObjectOrFolder(const Change& change) {
    return change.IsFolderOnly() || (change.path.contains("/objects/") && !RefPath::Of(change.path));
  }

  static bool MovesRef(const Change* change) {
    const auto place = RefPath::Of(change->path);
    return place && !place->is_log;
  }

  static std::string TopOf(const Change& change) { return change.path.substr(0, change.path.find(".git/")); }

  std::string PartOf(const Change& change) {
    const auto place = RefPath::Of(change.path);
    const std::string top = TopOf(change);
    const auto [known, is_new] = branches_.try_emplace(top);
    if (is_new) {
      known->second =
          Trim(AskGit(kept_->environment(), kept_->workspace() / top, {"symbolic-ref", "--quiet", "HEAD"})
                   .value_or(""));
    }
    return place && place->ref != known->second && place->ref != "HEAD"
               ? top + place->ref
               : "the checked-out branch" + (top.empty() ? "" : " of " + top);
  }

  // While nothing is staged, replacing the index loses nothing.
  bool IsStaleIndex(const Change& change) const {
    return change.path.ends_with("/index") && !change.path.contains("/modules/") &&
           applier_->StandingOf(change) == Standing::kConflict &&
           AskGit(kept_->environment(), kept_->workspace() / TopOf(change),
                  {"diff-index", "--cached", "--quiet", "HEAD"}, kGitHistoryLimit);
  }

  bool Conflicts(const Change& change) const {
    return !IsGitNote(change.path) && applier_->StandingOf(change) == Standing::kConflict &&
           !IsStaleIndex(change);
  }

  const KeptChanges* kept_;
  const Applier* applier_;
  std::map<std::string, std::string> branches_;  // The one that is checked out, by the repository's top.
};

void AnnounceRewinds(const Environment& environment, const KeptHistory& history, const Plan& plan) {
  for (const MovedRef& moved : history.refs()) {
    if (moved.from.empty() || moved.to.empty() || moved.ref == kStash || moved.ref == "HEAD" ||
        std::ranges::count(plan.changes, moved.repository + moved.ref, &Change::path) == 0 ||
        (!moved.ref.starts_with("refs/tags/") && history.IsAncestor(moved.repository, moved.from, moved.to)))
      continue;
    environment.Notify(
        fmt::format("git: {} was rewound or rewritten; it was at {}", moved.Name(), moved.from));
  }
}

}  // namespace

bool Apply(KeptChanges kept) {
  const Environment& environment = kept.environment();
  AnnounceWithheld(environment, kept.withheld());
  if (kept.workspace().empty()) return true;
  Applier file_applier(kept, AfterFailure::kGoOn);
  Applier history_applier(kept, AfterFailure::kStop);  // Or a ref could name an object that is missing.
  Plan files = PlanFiles(kept, file_applier);
  KeptHistory kept_history(kept);
  HistoryPlanner planner(kept, history_applier);

  const auto failed = file_applier.Do(files.changes);
  if (history_applier.Do(planner.Objects(kept_history)).empty()) kept_history.LeaveBrokenRefs();
  Plan history = planner.Rest(kept_history);
  if (history_applier.Do(history.changes).empty()) {
    AnnounceRewinds(environment, kept_history, history);
  } else {
    history.left.emplace_back("the rest of the git history is left alone; fix that, and apply again");
  }

  kept_history.AnnounceWhatStays();
  for (const auto& line : files.left) environment.Notify(line);
  for (const auto& line : history.left) environment.Notify(line);
  const auto count = std::ranges::count_if(files.changes, [&](const Change* change) {
    return !change->IsFolderOnly() && !failed.contains(change->path);
  });
  environment.Notify(
      fmt::format("applied {}{} to {}", Count(count, "file"),
                  history.changes.empty() || !history.left.empty() ? "" : " and the git history",
                  kept.workspace().native()));
  return files.left.empty() && history.left.empty() && failed.empty() && !kept_history.LeavesWork();
}

}  // namespace cordon::client
