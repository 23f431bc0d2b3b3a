#include "cli/apply.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "cli/git_files.h"
#include "cli/output.h"
#include "common/error.h"
#include "common/owned.h"
#include "common/text.h"

namespace cordon::cli {
namespace {

// The same on every try, so that the next one replaces what an interrupted one left.
constexpr const char* kDraft = ".cordon-apply";

enum class Standing : uint8_t { kToDo, kDone, kConflict };

mode_t PlainMode(const FileState& state) {
  return state.mode & (S_ISDIR(state.mode) ? ACCESSPERMS | S_ISVTX | S_ISGID : ACCESSPERMS);
}

class Applier {
 public:
  explicit Applier(const KeptChanges& kept)
      : kept_(&kept), owner_(StatusOf(*Open(kept.workspace(), O_PATH))) {}

  Standing StandingOf(const Change& change) const {
    const auto [folder, name] = kept_->Locate(change.path);
    const FileState now = FileState::Of(StatusAt(*folder, name));
    if (HasContent(*folder, name, now, change) && PlainMode(now) == PlainMode(change.after))
      return Standing::kDone;
    // An earlier try may have stopped between removing one kind of thing and making another.
    const bool is_midway = (now.mode == 0 && change.before.Type() != change.after.Type()) ||
                           (S_ISDIR(now.mode) && S_ISDIR(change.after.mode));
    return (now == change.before && !change.contested) || is_midway ? Standing::kToDo : Standing::kConflict;
  }

  // Returns the paths that could not be done.
  std::vector<std::string> Do(const std::vector<const Change*>& changes) {
    for (const Change* change : changes | std::views::reverse) Attempt(*change, &Applier::Clear);
    for (const Change* change : changes) Attempt(*change, &Applier::Make);
    for (const Change* change : changes | std::views::reverse) Attempt(*change, &Applier::Close);
    return {failed_.begin(), failed_.end()};
  }

 private:
  bool HasContent(int folder, const std::string& name, const FileState& now, const Change& change) const {
    if (now.Type() != change.after.Type() || now.size != change.after.size) return false;
    if (S_ISLNK(now.mode)) return ReadLinkAt(folder, name) == kept_->LinkTargetOf(change);
    const Fd file = S_ISREG(now.mode) ? OpenBeneath(folder, name, O_RDONLY) : Fd();
    return !S_ISREG(now.mode) || (file && HaveSameBytes({*file, 0, now.size}, kept_->ContentOf(change)));
  }

  void Attempt(const Change& change, void (Applier::*step)(int, const std::string&, const Change&) const) {
    if (failed_.contains(change.path)) return;
    try {
      const auto [folder, name] = kept_->Locate(change.path);
      if (!folder && change.after.mode == 0) return;
      if (!folder && step != &Applier::Clear) Fail("its folder is gone, or is now a link");
      // One that is read-only, as Go's and git's are, is opened up for the moment.
      const mode_t mode = folder ? StatusOf(*folder).st_mode & ALLPERMS : S_IWUSR;
      const bool opened_up = (mode & S_IWUSR) == 0 && chmod(PathOf(*folder).c_str(), mode | S_IWUSR) == 0;
      const OnExit restore([&, fd = *folder] {
        if (opened_up) chmod(PathOf(fd).c_str(), mode);
      });
      (this->*step)(*folder, name, change);
    } catch (const Error& error) {
      Say(fmt::format("{}: {}", change.path, error.what()));
      failed_.insert(change.path);
    }
  }

  // A file or link is replaced at one stroke, and needs no clearing.
  void Clear(int folder, const std::string& name, const Change& change) const {
    const auto now = StatusAt(folder, name);
    if (!now || (change.after.mode != 0 && S_ISDIR(now->st_mode) == S_ISDIR(change.after.mode))) return;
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
      Check(symlinkat(kept_->LinkTargetOf(change).c_str(), folder, made), "make it");
    } else {
      const Fd file = OpenBeneath(folder, made, O_WRONLY | O_CREAT | O_EXCL, 0600);
      CopyExtent(kept_->ContentOf(change), Check(*file, "write it"), 0);
      Check(ftruncate(*file, static_cast<off_t>(change.after.size)), "write it");
      Check(fchmod(*file, PlainMode(change.after)), "set its mode");
    }
    if (geteuid() == 0)
      Check(fchownat(folder, made, old.value_or(owner_).st_uid, old.value_or(owner_).st_gid,
                     AT_SYMLINK_NOFOLLOW),
            "set its owner");
    if (!is_folder) Check(renameat(folder, made, folder, name.c_str()), "replace it");
  }

  void Close(int folder, const std::string& name, const Change& change) const {
    if (S_ISDIR(change.after.mode))
      Check(fchmodat(folder, name.c_str(), PlainMode(change.after), AT_SYMLINK_NOFOLLOW), "set its mode");
  }

  const KeptChanges* kept_;
  struct stat owner_;  // Whose the new files are, when root applies them.
  std::set<std::string> failed_;
};

bool IsIndex(const Change& change) { return change.path.ends_with("/index"); }

bool IsObject(const Change& change) {
  return change.IsFolderOnly() ? change.after.mode != 0
                               : change.path.contains("/objects/") && !change.path.contains("/refs/");
}

// `git status` rewrites the index. While nothing is staged, replacing it loses nothing.
bool HasNothingStaged(const KeptChanges& kept, const Change& index) {
  const std::string top = index.path.substr(0, index.path.find(".git/"));
  return !index.path.contains("/modules/") &&
         AskGit(kept.workspace() / top, {"diff-index", "--cached", "--quiet", "HEAD"}).has_value();
}

}  // namespace

bool Apply(const KeptChanges& kept) {
  AnnounceWithheld(kept.withheld());
  if (kept.files().empty() && kept.history().empty()) {
    Say("there is nothing to apply");
    return true;
  }
  Applier applier(kept);
  std::vector<const Change*> files;
  std::vector<std::string> conflicts;
  for (const Change& change : kept.files()) {
    const Standing standing = applier.StandingOf(change);
    if (standing == Standing::kToDo) files.push_back(&change);
    if (standing == Standing::kConflict) conflicts.push_back(change.path);
  }

  // Objects go first, so that no ref ever names one that is missing. The refs and the index go together or
  // not at all.
  std::vector<const Change*> objects;
  std::vector<const Change*> refs;
  std::vector<std::string> moved;
  const bool only_index = std::ranges::all_of(kept.history(), IsIndex);
  for (const Change& change : only_index ? std::span<const Change>() : kept.history()) {
    const Standing standing = applier.StandingOf(change);
    if (standing == Standing::kToDo ||
        (standing == Standing::kConflict && IsIndex(change) && HasNothingStaged(kept, change))) {
      (IsObject(change) ? objects : refs).push_back(&change);
    } else if (standing == Standing::kConflict && !IsObject(change) && !change.path.ends_with("FETCH_HEAD")) {
      moved.push_back(change.path);
    }
  }
  if (!moved.empty()) refs.clear();
  applier.Do(objects);
  applier.Do(files);
  const auto failed = applier.Do(refs);

  for (const auto& path : conflicts)
    Say(fmt::format("{}: left alone, as it has been changed outside the run", path));
  if (!moved.empty()) {
    Say(
        fmt::format("the branches are left alone, as {} has been changed outside the run. The run's commits "
                    "are there for `git merge`; `cordon diff --stat` names them",
                    moved.front()));
  }
  const auto count = std::ranges::count_if(files, [&](const Change* change) {
    return !change->IsFolderOnly() && std::ranges::count(failed, change->path) == 0;
  });
  Say(fmt::format("applied {}{} to {}", Count(count, "file"), refs.empty() ? "" : " and the git history",
                  kept.workspace().native()));
  return conflicts.empty() && moved.empty() && failed.empty();
}

}  // namespace cordon::cli
