#include "client/workspace/guards.h"

#include <unistd.h>

#include <algorithm>

#include "client/git/git.h"
#include "client/git/repository.h"
#include "client/workspace/protection.h"
#include "client/workspace/secret_files.h"
#include "common/base/text.h"
#include "common/stored/changes.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

// These can run nothing, but can hide edits, or cut or forge the history.
constexpr std::string_view kMisleadingEntries =
    "shallow info/attributes info/exclude info/grafts info/sparse-checkout objects/info/alternates "
    "objects/info/http-alternates";

// Linux keeps these bits when a file is written through a mapping, so the agent could choose what such a
// program does.
bool IsSetId(int folder, const FolderEntry& entry) {
  const auto status = entry.type == S_IFREG ? StatusAt(folder, entry.name) : std::nullopt;
  return status && (status->st_mode & (S_ISUID | S_ISGID)) != 0;
}

bool HasEntry(const std::vector<FolderEntry>& entries, const std::string& name) {
  return std::ranges::find(entries, name, &FolderEntry::name) != entries.end();
}

// One that is called .git counts even without its HEAD, which the user would soon put back.
bool IsGitDir(const std::string& path, const std::vector<FolderEntry>& entries) {
  return LastName(path) == ".git" ||
         LooksLikeGitDir([&](const std::string& name) { return HasEntry(entries, name); });
}

std::vector<std::string> GuardedGitEntries() {
  std::vector<std::string> entries;
  for (const auto list : {kExecutableGitEntries, kMisleadingEntries}) {
    for (const auto entry : Split(list, ' ')) entries.emplace_back(entry);
  }
  return entries;
}

// A mount point cannot be renamed, so nothing below it can be swapped for a look-alike.
void Pin(std::string path, size_t levels, Covers& covers) {
  for (; !path.empty() && levels > 0; path = ParentOf(path), --levels)
    covers.try_emplace(path, path, Cover::Kind::kPinned);
}

void MakeReadOnly(const std::string& path, Covers& covers) {
  if (const auto [cover, is_new] = covers.try_emplace(path, path);
      is_new || cover->second.kind == Cover::Kind::kPinned)
    cover->second.kind = Cover::Kind::kReadOnly;
}

// Whether it adds nothing to `before` but what `git init`, `clone` and `branch` write.
bool IsHarmlessConfig(const Environment& environment, const std::string& config, const std::string& before) {
  static const std::vector<std::string> kHarmless = {"core.repositoryformatversion",
                                                     "core.filemode",
                                                     "core.bare",
                                                     "core.logallrefupdates",
                                                     "core.sharedrepository",
                                                     "receive.denynonfastforwards",
                                                     "extensions.objectformat",
                                                     "user.name",
                                                     "user.email",
                                                     "remote.*.url",
                                                     "remote.*.fetch",
                                                     "branch.*.remote",
                                                     "branch.*.merge"};
  const auto settings = [&](const std::string& text) {
    return Git::In(environment, "/")
        .ForQueries()
        .Ask({"config", "--file=-", "--no-includes", "--null", "--list"}, text);
  };
  const std::string old = settings(before).value_or("");
  const auto now = settings(config);
  return now && std::ranges::all_of(Items(*now), [&](std::string_view setting) {
           return std::ranges::count(Items(old), setting) > 0 ||
                  MatchesAnyGlob(kHarmless, setting.substr(0, setting.find('\n')));
         });
}

bool IsOnlyComments(std::string_view text) {
  return std::ranges::all_of(Split(text, '\n'),
                             [](std::string_view line) { return line.empty() || line.starts_with('#'); });
}

}  // namespace

Guards::Guards(const Environment& environment, const fs::path& top, std::vector<std::string> globs,
               fs::path own_checkout)
    : environment_(&environment),
      top_(top),
      globs_(std::move(globs)),
      own_checkout_(std::move(own_checkout)),
      started_ns_((NowMs() - 20) * 1'000'000) {}

bool Guards::IsInRepository(std::string path) const {
  while (!path.empty() && !git_dirs_.contains(path)) path = ParentOf(path);
  return git_dirs_.contains(path);
}

// A .git file, or a link in a git folder, could lead git into another repository.
bool Guards::LeadsElsewhere(int folder, const std::string& path, const FolderEntry& entry) const {
  if (entry.type == S_IFLNK) return entry.name == ".git" || IsInRepository(path);
  if (entry.name != ".git" || entry.type == S_IFDIR) return false;
  const std::string pointer(StatusAt(folder, ".git").value_or((struct stat){}).st_size < PATH_MAX
                                ? Trim(ReadSmallFile(folder, ".git"))
                                : "");
  std::error_code absent;
  return !pointer.starts_with("gitdir: ") ||
         !IsWithin(fs::canonical(top_.path() / path / pointer.substr(8), absent), top_.path());
}

// A link cannot be made read-only, so it is known by its target too.
Guards::Place Guards::PlaceOf(int folder, const FolderEntry& entry) {
  return {StatusOf(folder).st_ino,
          entry.type == S_IFLNK ? entry.name + "/" + ReadLinkAt(folder, entry.name) : entry.name};
}

// How many of the folders above the entry belong to its protection. Unset if it has none.
std::optional<size_t> Guards::FoldersToPin(int folder, const std::string& path,
                                           const FolderEntry& entry) const {
  if (LeadsElsewhere(folder, path, entry)) return 0;
  for (const std::string& glob : globs_) {
    if (MatchesFileGlob(glob, "/" + Below(path, entry.name))) return glob.starts_with('/') ? SIZE_MAX : 0;
  }
  // No one opens a dependency as a project, and a package manager must be able to replace it.
  if (path.contains("node_modules/") || path.contains("site-packages/") || IsInRepository(path))
    return std::nullopt;
  if (entry.type == S_IFLNK && ProtectedFiles().HasFolder(entry.name)) return 0;
  const auto index = ProtectedFiles().Find(Below(top_.path().native(), path), entry.name);
  return index ? std::optional(ProtectedFiles().DepthOf(*index)) : std::nullopt;
}

void Guards::Visit(int folder, const std::string& path, const std::vector<FolderEntry>& entries,
                   Covers& covers) {
  if (IsGitDir(path, entries)) git_dirs_.insert(path);
  bool has_settings = false;
  for (const FolderEntry& entry : entries) {
    const auto depth = FoldersToPin(folder, path, entry);
    has_settings =
        has_settings || depth || (entry.name.starts_with('.') && ProtectedFiles().HasFolder(entry.name));
    if (depth) {
      present_at_start_.insert(PlaceOf(folder, entry));
      Pin(path, *depth, covers);
    }
    if (depth || IsSetId(folder, entry)) MakeReadOnly(Below(path, entry.name), covers);
  }
  if (IsGitDir(path, entries)) VisitGitDir(folder, path, covers);
  const bool is_checkout = HasEntry(entries, ".git");
  const fs::path host_path = Below(top_.path().native(), path);
  if (is_checkout && !fs::is_directory(host_path / ".git")) Guard(host_path / ".git", covers);
  if (!is_checkout && !has_settings && !path.empty()) return;
  for (const fs::path& run : PathsRunFrom(*environment_, host_path, is_checkout || path.empty()))
    Guard(run, covers);
}

void Guards::VisitGitDir(int folder, const std::string& path, Covers& covers) {
  Pin(path, SIZE_MAX, covers);
  for (const std::string& entry : GuardedGitEntries()) {
    if (!StatusAt(folder, entry)) continue;
    if (!S_ISLNK(StatusAt(folder, entry).value().st_mode))
      present_at_start_.emplace(StatusOf(folder).st_ino, entry);
    Pin(ParentOf(Below(path, entry)), SIZE_MAX, covers);
    MakeReadOnly(Below(path, entry), covers);
  }
  configs_[path] = ReadSmallFile(folder, "config");
  // Git would take a worktree that the run cannot see for one that is gone, and prune it.
  for (const FolderEntry& worktree : ListFolder(*OpenBeneath(folder, "worktrees", O_PATH | O_DIRECTORY))) {
    const fs::path checkout =
        fs::path(Trim(ReadSmallFile(folder, "worktrees/" + worktree.name + "/gitdir"))).parent_path();
    if (IsWithin(checkout, own_checkout_)) continue;
    Pin(Below(path, "worktrees"), 1, covers);
    MakeReadOnly(Below(path, "worktrees/" + worktree.name), covers);
  }
  repositories_.try_emplace(path, *environment_, top_.path() / path);
}

void Guards::Guard(const fs::path& host_path, Covers& covers) {
  const auto path = RelativeTo(top_.path(), host_path);
  if (!path || path->empty()) return;
  if (const auto status = StatusAt(AT_FDCWD, host_path)) {
    if (S_ISLNK(status->st_mode)) uncovered_commands_[*path] = ReadLinkAt(AT_FDCWD, host_path);
    Pin(ParentOf(*path), SIZE_MAX, covers);
    MakeReadOnly(*path, covers);
  } else if (!IsInGitDir(*path)) {
    uncovered_commands_[*path];
  }
}

void Guards::SetAside(int folder, const std::string& path, const std::string& name) {
  const std::string aside = fmt::format("{}.from-cordon-{}", LastName(name).substr(0, 200), RandomHex(4));
  const std::string whole = Below(Below(top_.path().native(), path), name);
  const Fd parent = OpenBeneath(folder, ParentOf(name), O_PATH | O_DIRECTORY);
  const OpenedUp opened(Check(*parent, "set aside {}", whole));
  Check(renameat(*parent, LastName(name).c_str(), *parent, aside.c_str()), "set aside {}", whole);
  notices_.push_back(fmt::format(
      "your tools would act on {}, which is new, so it is renamed to {}; if it is your own, rename it back",
      whole, aside));
}

void Guards::Sweep(std::vector<std::string>& notices) {
  const OnExit hand_over([&] { std::ranges::move(notices_, std::back_inserter(notices)); });
  const auto visit = [this](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    SweepFolder(folder, path.empty() ? path : path.substr(1), entries);
  };
  try {
    TreeWalk{.visit = visit, .opens_up = true}.From(top_.fd());
    // Only now is it safe to run git in them.
    for (const std::string& path : found_repositories_) {
      const auto known = repositories_.find(path);
      (known == repositories_.end() ? GitGuard(*environment_) : known->second)
          .Sweep(top_.path() / path, started_ns_, notices_);
    }
  } catch (const std::exception& error) {
    Fail(Failure::Of(error).code, "part of the workspace may hold new files that your tools would run: {}",
         error.what());
  }
}

void Guards::SweepFolder(int folder, const std::string& path, std::vector<FolderEntry>& entries) {
  SweepCommands(path);
  if (IsGitDir(path, entries)) SweepGitDir(folder, path);
  std::erase_if(entries, [&](const FolderEntry& entry) {
    if (!FoldersToPin(folder, path, entry) || !StatusAt(folder, entry.name)) return false;
    const bool is_new = !present_at_start_.contains(PlaceOf(folder, entry)) &&
                        !fs::path(entry.name).extension().native().starts_with(".from-cordon-");
    if (is_new) SetAside(folder, path, entry.name);
    return is_new;
  });
}

// At every folder on the way, as the next may be closed, or be a link.
void Guards::SweepCommands(const std::string& path) {
  for (const auto& [command, target] : uncovered_commands_) {
    const auto status = IsAtOrBelow(command, path) ? StatusAt(top_.fd(), command) : std::nullopt;
    if (!status || (S_ISLNK(status->st_mode) && ReadLinkAt(top_.fd(), command) == target)) continue;
    std::string first = command;
    while (!top_.TryOpen(ParentOf(first), O_PATH | O_DIRECTORY)) first = ParentOf(first);
    SetAside(top_.fd(), "", first);
  }
}

void Guards::SweepGitDir(int folder, const std::string& path) {
  found_repositories_.push_back(path);
  git_dirs_.insert(path);
  for (const std::string& entry : GuardedGitEntries()) {
    const auto status = StatusAt(folder, entry);
    if (!status || S_ISLNK(status->st_mode) || present_at_start_.contains({StatusOf(folder).st_ino, entry}))
      continue;
    const auto is_sample = [](const FolderEntry& hook) { return hook.name.ends_with(".sample"); };
    const Fd hooks = entry == "hooks" ? OpenBeneath(folder, entry, O_RDONLY | O_DIRECTORY) : Fd();
    const bool is_plain = S_ISREG(status->st_mode) && faccessat(folder, entry.c_str(), R_OK, 0) == 0 &&
                          status->st_size < 1'000'000;
    const bool is_harmless =
        (hooks && std::ranges::all_of(ListFolder(*hooks), is_sample)) ||
        (entry == "shallow" && !repositories_.contains(path)) ||
        (is_plain && entry == "info/exclude" && IsOnlyComments(ReadSmallFile(folder, entry))) ||
        (is_plain && entry == "config" &&
         IsHarmlessConfig(*environment_, ReadSmallFile(folder, entry), configs_[path]));
    if (is_harmless) continue;
    // Through a link, it is the link that is new.
    std::string first = entry;
    while (!OpenBeneath(folder, ParentOf(first), O_PATH | O_DIRECTORY) && first.contains('/'))
      first = ParentOf(first);
    SetAside(folder, path, first);
    if (entry == "config" && !configs_[path].empty())
      WriteFile(fs::path(PathOf(folder)) / entry, configs_[path], 0600);
  }
}

}  // namespace cordon::client
