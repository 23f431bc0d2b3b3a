#include "client/workspace/kept_changes.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/workspace/git_files.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/protocol/document.h"

namespace cordon::client {
namespace {

// Git makes these again, and would believe the run's over the objects themselves. A lock is a dead git's.
bool IsGitCache(std::string_view path) {
  return IsInGitDir(path) &&
         (path.contains("/objects/info/commit-graph") || path.ends_with("/objects/info/packs") ||
          path.contains("/objects/pack/multi-pack-index") || path.ends_with(".lock"));
}

bool IsRebaseState(const std::string& path) {
  const auto is_within = [&](const char* folder) { return (path + "/").contains(folder); };
  return IsInGitDir(path) && !path.contains("/refs/") &&
         std::ranges::any_of(std::array{"/rebase-merge/", "/rebase-apply/", "/sequencer/"}, is_within);
}

// From the workspace's top, or from the current folder if that is within it.
fs::path BelowWorkspace(const fs::path& given, const fs::path& workspace, const fs::path& current) {
  if (IsWithin(given, guest::kWork) && !IsWithin(given, workspace))
    return given.lexically_relative(guest::kWork);
  const fs::path whole =
      ((IsWithin(current, workspace) ? current : workspace) / given / "").lexically_normal().parent_path();
  return whole == workspace ? "" : whole.lexically_relative(workspace);
}

}  // namespace

Fd OpenOrigin(const fs::path& folder, int flags) {
  if (!fs::exists(folder))
    Fail(Code::kNotFound, "the run's changes are to {}, which is gone; move it back there", folder.native());
  return Open(folder, flags | O_DIRECTORY);
}

KeptChanges::KeptChanges(const Environment& environment, std::vector<Fd> fds,
                         const std::vector<std::string>& paths)
    : environment_(environment) {
  if (fds.empty()) {
    environment.Notify(
        "that run changed nothing, or ran in place; `cordon ps --all` shows which have kept changes");
    return;
  }
  const auto kept = Deserialized<Changes>(ReadAll(*fds.at(0), "the list of changes"));
  workspace_ = kept.workspace;
  git_path_ = kept.git_dir;
  top_ = OpenOrigin(workspace_, O_PATH);
  if (!git_path_.empty()) git_dir_ = OpenOrigin(git_path_, O_PATH);
  contents_ = std::move(fds.at(1));

  std::vector<fs::path> wanted;
  for (const auto& path : paths) {
    const fs::path& below = wanted.emplace_back(BelowWorkspace(path, workspace_, environment.folder));
    if (std::ranges::none_of(kept.changes,
                             [&](const Change& change) { return IsWithin(change.path, below); }))
      Fail(Code::kNotFound, "the run changed nothing at {}; `cordon diff --stat` lists what it did", path);
  }
  for (const Change& change : kept.changes) {
    if (change.after.mode != 0) present_.insert(change.path);
  }
  for (const Change& change : kept.changes) {
    // The folders above a wanted path come along.
    const auto is_meant = [&](const fs::path& below) {
      return IsWithin(change.path, below) || (S_ISDIR(change.after.mode) && IsWithin(below, change.path));
    };
    if (wanted.empty() || std::ranges::any_of(wanted, is_meant)) Sort(change);
  }
}

void KeptChanges::Sort(const Change& change) {
  if (IsGitCache(change.path)) return;
  const bool is_rebase_state = IsRebaseState(change.path);
  if (is_rebase_state) rebase_files_.push_back(change);
  if (!is_rebase_state && !WouldGitObey(change)) {
    (IsInGitDir(change.path) ? git_files_ : files_).push_back(change);
  } else if (!change.IsFolderOnly() && !change.path.ends_with(".sample") && change.after.mode != 0) {
    withheld_.push_back(change.path);
  }
}

bool KeptChanges::WouldGitObey(const Change& change) {
  const fs::path path = change.path;
  if (IsInGitDir(change.path)) {
    if (change.IsFolderOnly())
      return change.before.mode != 0 && change.after.mode == 0 && !IsPlainGitData(change.path + "/-");
    // Objects are only ever added, so that no history can be lost or forged.
    const bool alters_object =
        change.before.mode != 0 && change.path.contains("/objects/") && !change.path.contains("/refs/");
    return alters_object || S_ISLNK(change.after.mode) || !IsPlainGitData(change.path);
  }
  for (fs::path entry = path; !entry.empty(); entry = entry.parent_path()) {
    const fs::path folder = entry.parent_path();
    const auto has = [&](const std::string& name) {
      return present_.contains(folder / name) || fs::exists(fs::symlink_status(workspace_ / folder / name));
    };
    // A folder of any name is a repository if it looks like one.
    const bool commands = std::ranges::count(Split(kCommandingEntries, ' '), entry.filename().native()) > 0;
    const bool completes = entry == path && change.before.mode == 0 &&
                           (entry.filename() == "HEAD" || entry.filename() == "objects") &&
                           (has("config") || has("commondir"));
    if ((commands || completes) && LooksLikeGitDir(has)) return true;

    const auto [known, is_new] = configured_.try_emplace(folder);
    if (std::error_code not_a_folder; is_new && fs::exists(workspace_ / folder / ".git", not_a_folder))
      known->second = ConfiguredPaths(environment_, workspace_ / folder);
    const auto is_at = [&](const fs::path& configured) {
      return IsWithin(workspace_ / path, configured) ||
             (S_ISLNK(change.after.mode) && IsWithin(configured, workspace_ / path));
    };
    if (std::ranges::any_of(known->second, is_at)) return true;
  }
  return false;
}

Extent KeptChanges::ContentOf(const Change& change) const {
  return {rewritten_.contains(change.path) ? *own_contents_ : *contents_, change.offset, change.after.size};
}

std::string KeptChanges::TextOf(const Change& change) const {
  std::string text;
  ReadExtent(ContentOf(change), [&](std::string_view piece) { text += piece; });
  return text;
}

void KeptChanges::SetContent(Change& change, std::string_view text) {
  if (!own_contents_)
    own_contents_ = Fd(Check(memfd_create("contents", MFD_CLOEXEC), "hold a file's content"));
  change.offset = Check(lseek(*own_contents_, 0, SEEK_END), "hold a file's content");
  change.after = {S_IFREG | 0644, text.size()};
  WriteAll(*own_contents_, text, "a file's content");
  rewritten_.insert(change.path);
}

FileState KeptChanges::StateOf(const std::string& path) const {
  const auto [folder, name] = Locate(path);
  return FileState::Of(StatusAt(*folder, name));
}

bool KeptChanges::IsAsFound(const Change& change) const {
  return !change.contested && StateOf(change.path) == change.before;
}

fs::path KeptChanges::HostPathOf(const std::string& path) const {
  return git_dir_ && path.starts_with(".git/") ? git_path_ / path.substr(5) : workspace_ / path;
}

std::pair<Fd, std::string> KeptChanges::Locate(const std::string& path) const {
  const bool in_git_dir = git_dir_ && path.starts_with(".git/");
  const fs::path below = path.substr(in_git_dir ? 5 : 0);
  return {OpenBeneath(in_git_dir ? *git_dir_ : *top_, below.parent_path(), O_PATH | O_DIRECTORY),
          below.filename()};
}

void AnnounceWithheld(const Environment& environment, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  environment.Notify("left out, as git on this host could be made to run something by them: " +
                     FirstFew(paths, 10));
}

}  // namespace cordon::client
