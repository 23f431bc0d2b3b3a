#include "client/workspace/scan.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/stored/changes.h"

namespace cordon::client {
namespace {

// We cannot list it, yet the agent could enter it, or change its mode.
bool IsBeyondSearch(int folder) {
  const auto may = [&](int what) { return access(PathOf(folder).c_str(), what) == 0; };
  return !may(R_OK | X_OK) && (may(X_OK) || StatusOf(folder).st_uid == geteuid());
}

// Linux keeps these bits when a file is written through a mapping, so the agent could choose what such a
// program does.
bool IsSetId(int folder, const FolderEntry& entry) {
  const auto status = entry.type == S_IFREG ? StatusAt(folder, entry.name) : std::nullopt;
  return status && (status->st_mode & (S_ISUID | S_ISGID)) != 0;
}

bool HasEntry(const std::vector<FolderEntry>& entries, const std::string& name) {
  return std::ranges::find(entries, name, &FolderEntry::name) != entries.end();
}

bool IsGitDir(const std::vector<FolderEntry>& entries) {
  return LooksLikeGitDir([&](const std::string& name) { return HasEntry(entries, name); });
}

void SkipGitObjects(const std::string& path, std::vector<FolderEntry>& entries) {
  if (path.ends_with("/.git") && IsGitDir(entries))
    std::erase_if(entries, [](const FolderEntry& entry) { return entry.name == "objects"; });
}

std::string ReadSmallFile(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file && S_ISREG(StatusOf(*file).st_mode) ? ReadAll(*file, name, 4 * kMiB) : "";
}

std::string SettingsOf(const Environment& environment, const std::string& config) {
  const Fd copy(Check(memfd_create("config", MFD_CLOEXEC), "copy git's configuration"));
  WriteAll(*copy, config, "git's configuration");
  lseek(*copy, 0, SEEK_SET);
  return AskGit(environment, "/", {"config", "--file", "-", "--null", "--list"}, kGitQueryLimit, *copy)
      .value_or("");
}

// Whether it adds nothing to `before` but what `git init`, `clone` and `branch` write.
bool IsHarmlessConfig(const Environment& environment, const fs::path& file, const std::string& old_config) {
  std::string before;
  std::optional<std::string> settings;
  try {
    before = SettingsOf(environment, old_config);
    settings = AskGit(environment, "/", {"config", "--file", file, "--null", "--list"});
  } catch (const Error&) {
    return false;
  }
  return settings && !fs::is_symlink(file) &&
         std::ranges::all_of(Split(*settings, '\0'), [&](std::string_view setting) {
           const std::string_view key = setting.substr(0, setting.find('\n'));
           const auto matches = [&](std::string_view glob) { return MatchesGlob(glob, key); };
           return setting.empty() || std::ranges::count(Split(before, '\0'), setting) > 0 ||
                  std::ranges::any_of(
                      Split("core.repositoryformatversion core.filemode core.bare core.logallrefupdates "
                            "core.sharedrepository receive.denynonfastforwards extensions.objectformat "
                            "user.name user.email "
                            "remote.*.url remote.*.fetch branch.*.remote branch.*.merge",
                            ' '),
                      matches);
         });
}

}  // namespace

WorkspaceScan::WorkspaceScan(const Environment& environment, Workspace workspace,
                             std::optional<LinkedRepository> linked, const std::string& policy_file)
    : environment_(&environment), workspace_(std::move(workspace)), linked_(std::move(linked)) {
  const SignalsBlocked blocked;
  thread_ = std::jthread([this, policy_file](const std::stop_token& stop) {
    RequestShortTimeSlice();  // So that the starting sandbox never waits long for our processor.
    try {
      if (!policy_file.empty()) Guard(fs::canonical(environment_->Absolute(policy_file)));
      Search(stop);
      if (linked_) {
        covers_["/.git"] = {".git", Cover::Kind::kReplaced,
                            fmt::format("gitdir: {}/{}\n", guest::kGitDir, linked_->own)};
      }
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    finished_.write = {};
  });
}

void WorkspaceScan::Walk(const TreeWalk& walk) const {
  if (linked_) walk.From(*Open(linked_->common, O_PATH), "/.git");
  walk.From(*Open(workspace_.path, O_PATH), "");
}

// The first failure ends it, since the run cannot start then.
void WorkspaceScan::Search(const std::stop_token& stop) {
  bool has_failed = false;
  Walk({[&](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    if (std::exchange(has_failed, true) || stop.stop_requested()) {
      entries.clear();
      return;
    }
    Visit(folder, path, entries);
    SkipGitObjects(path, entries);
    has_failed = false;
  }});
}

fs::path WorkspaceScan::HostPathOf(const std::string& path) const {
  return linked_ && path.starts_with("/.git/") ? linked_->common / path.substr(6)
                                               : fs::path(workspace_.path + path);
}

void WorkspaceScan::Visit(int folder, const std::string& path, const std::vector<FolderEntry>& entries) {
  const auto is_shown = [&](const std::string& glob) { return MatchesFileGlob(glob, path); };
  if (entries.empty() && !path.empty() && IsBeyondSearch(folder) &&
      std::ranges::none_of(workspace_.show, is_shown)) {
    const size_t slash = path.rfind('/');
    Hide(folder, path.substr(0, slash), {path.substr(slash + 1), S_IFDIR});
  }
  // Dependencies come with test keys, and hold none of the user's.
  const bool is_vendored =
      path.contains("/node_modules") || path.contains("/site-packages") || IsInGitDir(path);
  for (const FolderEntry& entry : entries) {
    const auto matches = [&](const std::string& glob) {
      return MatchesFileGlob(glob, path + "/" + entry.name);
    };
    const bool is_known = !is_vendored && (entry.name == ".npmrc" || IsSecretFile(folder, entry)) &&
                          std::ranges::none_of(workspace_.show, matches);
    const auto glob = std::ranges::find_if(workspace_.hide, matches);
    if (glob != workspace_.hide.end() && glob->starts_with('/'))
      Pin(path);  // Or the next run would not find it.
    if (glob != workspace_.hide.end() || (is_known && entry.name != ".npmrc")) {
      Hide(folder, path, entry);
    } else if (is_known) {
      Strip(folder, path, entry.name);
    }
    if (workspace_.in_place && IsSetId(folder, entry)) {
      const std::string whole = path + "/" + entry.name;
      covers_.try_emplace(whole, whole.substr(1), Cover::Kind::kReadOnly);
    }
  }
  if (IsGitDir(entries)) VisitGitDir(folder, path);
  if (!workspace_.in_place || !HasEntry(entries, ".git")) return;
  if (!fs::is_directory(HostPathOf(path + "/.git"))) Guard(HostPathOf(path + "/.git"));
  for (const fs::path& configured : ConfiguredPaths(*environment_, HostPathOf(path))) Guard(configured);
}

void WorkspaceScan::VisitGitDir(int folder, const std::string& path) {
  const auto is_shown = [&](const std::string& glob) { return MatchesFileGlob(glob, path + "/config"); };
  if (std::ranges::none_of(workspace_.show, is_shown)) Strip(folder, path, "config");
  if (linked_ && linked_->own.empty() && path == "/.git") {
    // A submodule names its work tree, by a path that leads nowhere inside.
    Cover& config = covers_
                        .try_emplace("/.git/config", ".git/config", Cover::Kind::kReplaced,
                                     ReadSmallFile(folder, "config"))
                        .first->second;
    config.content += fmt::format("\n[core]\n\tworktree = {}\n", guest::kWork);
  }
  if (!workspace_.in_place) return;
  Pin(path);
  for (const auto entry : Split(kCommandingEntries, ' ')) {
    const std::string name(entry);
    const auto status = StatusAt(folder, name);
    if (!status) continue;
    guarded_.emplace(status->st_dev, status->st_ino);
    const std::string whole = fmt::format("{}/{}", path, name);
    covers_.try_emplace(whole, whole.substr(1), Cover::Kind::kReadOnly);
    if (name == "config") configs_[path] = ReadSmallFile(folder, name);
  }
}

void WorkspaceScan::Hide(int folder, const std::string& path, const FolderEntry& entry) {
  std::string hidden = path + "/" + entry.name;
  if (entry.type == S_IFLNK) {
    std::error_code broken;
    const fs::path target = fs::canonical(fs::path(PathOf(folder)) / entry.name, broken);
    if (broken || !IsWithin(target.parent_path(), workspace_.path) ||
        (fs::is_directory(target) && workspace_.hide.empty()))
      return;
    hidden = "/" + target.lexically_relative(workspace_.path).native();
  }
  for (fs::path above = fs::path(hidden).parent_path(); above != "/"; above = above.parent_path()) {
    if (covers_.contains(above) && covers_[above].kind == Cover::Kind::kHidden) return;
  }
  covers_[hidden] = {hidden.substr(1)};
  announced_.push_back(hidden.substr(1));
}

void WorkspaceScan::Strip(int folder, const std::string& path, const std::string& name) {
  const std::string text = ReadSmallFile(folder, name);
  const std::string clean = WithoutCredentials(text);
  if (clean == text) return;
  if (S_ISLNK(StatusAt(folder, name).value().st_mode)) {
    Hide(folder, path, {name, S_IFLNK});
    return;
  }
  const std::string whole = path + "/" + name;
  covers_[whole] = {whole.substr(1), Cover::Kind::kReplaced, clean};
  announced_.push_back("the credentials in " + whole.substr(1));
}

void WorkspaceScan::Guard(const fs::path& host_path) {
  if (!IsWithin(host_path.parent_path(), workspace_.path)) return;
  const std::string path = "/" + host_path.lexically_relative(workspace_.path).native();
  if (!fs::exists(fs::symlink_status(host_path))) {
    if (!IsInGitDir(path)) absent_.push_back(host_path);
    return;
  }
  Pin(fs::path(path).parent_path().native());
  if (!covers_.contains(path) || covers_[path].kind == Cover::Kind::kPinned)
    covers_[path] = {path.substr(1), Cover::Kind::kReadOnly};
}

// A mount point cannot be renamed, so nothing below it can be swapped for a look-alike.
void WorkspaceScan::Pin(std::string_view path) {
  for (; workspace_.in_place && path.size() > 1; path = path.substr(0, path.rfind('/'))) {
    covers_.try_emplace(std::string(path), std::string(path.substr(1)), Cover::Kind::kPinned);
  }
}

CoverList WorkspaceScan::Finish() {
  thread_.join();
  if (failure_) std::rethrow_exception(failure_);
  if (!announced_.empty()) {
    std::ranges::sort(announced_);
    environment_->Notify(fmt::format("hiding {}{}", FirstFew(announced_, 5),
                                     workspace_.hide.empty() ? "; --show GLOB shows them" : ""));
  }
  CoverList list;  // A folder sorts before what it holds, and must be covered before it.
  for (const auto& [path, cover] : covers_) list.covers.push_back(cover);
  return list;
}

Task<> WorkspaceScan::Stop() {
  if (!thread_.joinable()) co_return;
  thread_.request_stop();
  co_await WhenReadable(fd());
}

void WorkspaceScan::SetAside(int folder, const std::string& path, const std::string& name) {
  const std::string aside = fmt::format("{}.from-cordon-{}", name, RandomHex(2));
  Check(renameat(folder, name.c_str(), folder, aside.c_str()), "set aside {}/{}, which git would obey", path,
        name);
  sweep_notices_->push_back(fmt::format(
      "git would obey {}, which is new, so it is renamed to {}; if it is your own, rename it back",
      HostPathOf(path + "/" + name).native(), aside));
}

void WorkspaceScan::SweepGitFiles(std::vector<std::string>& notices) {
  sweep_notices_ = &notices;
  const auto visit = [this](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    Sweep(folder, path, entries);
    SkipGitObjects(path, entries);
  };
  try {
    Walk({.visit = visit, .opens_up = true});
  } catch (const std::exception& error) {
    Fail(Failure::Of(error).code, "part of the workspace may hold new files that git would obey: {}",
         error.what());
  }
}

void WorkspaceScan::Sweep(int folder, const std::string& path, const std::vector<FolderEntry>& entries) {
  for (const fs::path& awaited : absent_) {
    // At every folder on the way, as the next may be closed, or be a link.
    if (std::error_code closed;
        IsWithin(awaited, HostPathOf(path)) && fs::exists(fs::symlink_status(awaited, closed))) {
      const Fd parent = Open(awaited.parent_path(), O_PATH);
      const OpenedUp opened(*parent);
      SetAside(*parent, "/" + awaited.parent_path().lexically_relative(workspace_.path).native(),
               awaited.filename());
    }
  }
  if (!IsGitDir(entries)) return;
  for (const auto entry : Split(kCommandingEntries, ' ')) {
    const std::string name(entry);
    const auto status = StatusAt(folder, name);
    if (!status || guarded_.contains({status->st_dev, status->st_ino})) continue;
    const fs::path file = HostPathOf(fmt::format("{}/{}", path, name));
    const auto is_sample = [](const FolderEntry& hook) { return hook.name.ends_with(".sample"); };
    if (name == "hooks" && S_ISDIR(status->st_mode) && access(file.c_str(), R_OK | X_OK) == 0 &&
        std::ranges::all_of(ListFolder(*Open(file, O_PATH)), is_sample))
      continue;
    if (name == "config" && S_ISREG(status->st_mode) && IsHarmlessConfig(*environment_, file, configs_[path]))
      continue;
    SetAside(folder, path, name);
    if (name == "config" && !configs_[path].empty()) WriteFile(file, configs_[path], 0600);
  }
}

}  // namespace cordon::client
