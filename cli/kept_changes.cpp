#include "cli/kept_changes.h"

#include <algorithm>

#include "cli/daemons.h"
#include "cli/git_files.h"
#include "cli/output.h"
#include "common/guest.h"
#include "common/text.h"

namespace cordon::cli {
namespace {

std::vector<Fd> OpenChanges(const Instance& instance, const std::string& run) {
  Channel launcher = ConnectToLauncher(instance, StartDaemons::kIfRoot);
  launcher.Send(OpenStored{run, OpenStored::Part::kChanges});
  auto answer = launcher.Receive();
  if (const auto* crashed = answer ? answer->As<Unsettled>() : nullptr) {
    std::vector<Fd> folders;
    folders.push_back(Open("/proc/self/ns/mnt", O_RDONLY));
    for (const auto& path : {crashed->workspace, crashed->git_dir}) {
      if (!path.empty()) folders.push_back(Open(path, O_RDONLY | O_DIRECTORY));
    }
    launcher.Send(Ok{}, Borrow(folders));
    answer = launcher.Receive();
  }
  if (!answer) Fail("the launcher has stopped");
  if (const auto* failure = answer->As<Failure>()) throw Error(failure->message);
  return std::move(answer->fds);
}

// From the workspace's top, or from the current folder if that is within it.
fs::path BelowWorkspace(const fs::path& given, const fs::path& workspace) {
  if (IsWithin(given, guest::kWork) && !IsWithin(given, workspace))
    return given.lexically_relative(guest::kWork);
  const fs::path whole =
      ((IsWithin(fs::current_path(), workspace) ? fs::current_path() : workspace) / given / "")
          .lexically_normal()
          .parent_path();
  return whole == workspace ? "" : whole.lexically_relative(workspace);
}

}  // namespace

KeptChanges::KeptChanges(const Instance& instance, const std::string& run,
                         const std::vector<std::string>& paths) {
  std::vector<Fd> fds = OpenChanges(instance, run);
  if (fds.empty()) {
    Say("that run has no kept changes; `cordon ps --all` shows which have");
    return;
  }
  const std::string text = ReadAll(*fds.at(0), "the list of changes");
  if (!text.contains(fmt::format("{{\"version\":{},", Changes::kVersion)))
    Fail("the changes were kept by a later Cordon; upgrade this one");
  const auto kept = std::get<Changes>(Decode(text));
  workspace_ = kept.workspace;
  top_ = Open(workspace_, O_PATH | O_DIRECTORY);
  if (!kept.git_dir.empty()) git_dir_ = Open(kept.git_dir, O_PATH | O_DIRECTORY);
  contents_ = std::move(fds.at(1));

  std::vector<fs::path> wanted;
  for (const auto& path : paths) {
    const fs::path& below = wanted.emplace_back(BelowWorkspace(path, workspace_));
    if (std::ranges::none_of(kept.changes,
                             [&](const Change& change) { return IsWithin(change.path, below); }))
      Fail("the run changed nothing at {}; `cordon diff --stat` lists what it did", path);
  }
  for (const Change& change : kept.changes) {
    if (change.after.mode != 0) present_.insert(change.path);
  }
  for (const Change& change : kept.changes) {
    // The folders above a wanted path come along.
    const auto is_meant = [&](const fs::path& below) {
      return IsWithin(change.path, below) || (S_ISDIR(change.after.mode) && IsWithin(below, change.path));
    };
    if (!wanted.empty() && std::ranges::none_of(wanted, is_meant)) continue;
    if (!WouldGitObey(change)) {
      (IsInGitDir(change.path) ? history_ : files_).push_back(change);
    } else if (!change.IsFolderOnly() && !change.path.ends_with(".sample") && change.after.mode != 0) {
      withheld_.push_back(change.path);
    }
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
      known->second = ConfiguredPaths(workspace_ / folder);
    const auto is_at = [&](const fs::path& configured) {
      return IsWithin(workspace_ / path, configured) ||
             (S_ISLNK(change.after.mode) && IsWithin(configured, workspace_ / path));
    };
    if (std::ranges::any_of(known->second, is_at)) return true;
  }
  return false;
}

std::string KeptChanges::LinkTargetOf(const Change& change) const {
  std::string target;
  ReadExtent(ContentOf(change), [&](std::string_view piece) { target += piece; });
  return target;
}

std::pair<Fd, std::string> KeptChanges::Locate(const std::string& path) const {
  const bool in_git_dir = git_dir_ && path.starts_with(".git/");
  const fs::path below = path.substr(in_git_dir ? 5 : 0);
  return {OpenBeneath(in_git_dir ? *git_dir_ : *top_, below.parent_path(), O_PATH | O_DIRECTORY),
          below.filename()};
}

void AnnounceWithheld(const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  const std::vector<std::string> first(paths.begin(), paths.begin() + std::min<long>(std::ssize(paths), 10));
  Say(fmt::format("left out, as git on this host could be made to run something by them: {}{}",
                  Join(first, ", "),
                  paths.size() > 10 ? fmt::format(" and {} more", paths.size() - 10) : ""));
}

}  // namespace cordon::cli
