#include "client/workspace/secret_search.h"

#include <unistd.h>

#include <algorithm>

#include "client/git/git.h"
#include "client/workspace/protection.h"
#include "client/workspace/secret_files.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/stored/changes.h"

namespace cordon::client {
namespace {

// We cannot list it, yet the agent could enter it, or change its mode.
bool IsEnterableButUnlistable(int folder) {
  const auto may = [&](int what) { return access(PathOf(folder).c_str(), what) == 0; };
  return !may(R_OK | X_OK) && (may(X_OK) || StatusOf(folder).st_uid == geteuid());
}

// It follows a link. Where the file system keeps no birth, the time of the last write stands in.
std::optional<Births::value_type> InodeAndBirth(int folder, const std::string& name) {
  struct statx status{};
  if (statx(folder, name.c_str(), 0, STATX_INO | STATX_BTIME | STATX_MTIME, &status) < 0) return std::nullopt;
  const statx_timestamp& time = (status.stx_mask & STATX_BTIME) != 0 ? status.stx_btime : status.stx_mtime;
  return Births::value_type(status.stx_ino, (time.tv_sec * 1'000'000'000) + time.tv_nsec);
}

// Dependencies come with test keys, and hold none of the user's.
bool IsInPackage(const std::string& path) {
  return path.contains("node_modules/") || path.contains("site-packages/");
}

}  // namespace

SecretSearch::SecretSearch(const Environment& environment, const Folder& top, const Workspace& rules,
                           bool is_repository, Births hidden_before)
    : environment_(&environment),
      top_(&top),
      rules_(&rules),
      is_repository_(is_repository),
      hidden_before_(std::move(hidden_before)) {}

bool SecretSearch::IsShown(const std::string& path) const {
  return std::ranges::any_of(rules_->show,
                             [&](const std::string& glob) { return MatchesFileGlob(glob, "/" + path); });
}

void SecretSearch::Visit(int folder, const std::string& path, std::vector<FolderEntry>& entries) {
  if (entries.empty() && !path.empty() && IsEnterableButUnlistable(folder) && !IsShown(path))
    covers[path] = {path};
  const std::string host_path = Below(top_->path().native(), path);
  // A branch may have any name.
  const bool is_ref =
      (is_repository_ || IsInGitDir(path)) && (path.contains("refs/") || path.ends_with("refs"));
  const bool is_in_package = IsInPackage(path);
  for (const FolderEntry& entry : entries) {
    if (entry.name == ".git") checkouts_.insert(path);
    if (HideByGlob(folder, path, entry)) continue;
    if (WasHidden(folder, entry) || (!is_ref && !is_in_package && IsSecretFile(folder, host_path, entry))) {
      HideSecret(folder, path, entry);
    } else if (entry.name == ".npmrc" || entry.name == "config" || entry.name == "config.worktree") {
      Strip(folder, path, entry);
    }
  }
  std::erase_if(entries, [&](const FolderEntry& entry) {
    const auto cover = entry.type == S_IFDIR ? covers.find(Below(path, entry.name)) : covers.end();
    return cover != covers.end() && cover->second.kind == Cover::Kind::kHidden;
  });
}

bool SecretSearch::HideByGlob(int folder, const std::string& path, const FolderEntry& entry) {
  bool is_hidden = false;
  for (const std::string& glob : rules_->hide) {
    if (!MatchesFileGlob(glob, "/" + Below(path, entry.name))) continue;
    used_globs.insert(glob);
    is_hidden = true;
    // A mount point cannot be renamed. Otherwise the next run would not find the file.
    for (std::string above = path; rules_->in_place && glob.starts_with('/') && !above.empty();
         above = ParentOf(above))
      covers.try_emplace(above, above, Cover::Kind::kPinned);
  }
  if (is_hidden) Hide(folder, path, entry);
  return is_hidden;
}

bool SecretSearch::WasHidden(int folder, const FolderEntry& entry) const {
  const auto before = hidden_before_.find(entry.inode);
  return before != hidden_before_.end() && InodeAndBirth(folder, entry.name) == *before;
}

void SecretSearch::HideSecret(int folder, const std::string& path, const FolderEntry& entry) {
  if (const auto birth = InodeAndBirth(folder, entry.name)) hidden_inodes_.insert(*birth);
  if (IsShown(Below(path, entry.name))) return;
  Hide(folder, path, entry);
  if (entry.type == S_IFREG) hidden_by_name_.push_back(Below(path, entry.name));
}

void SecretSearch::Hide(int folder, const std::string& path, const FolderEntry& entry) {
  std::optional hidden = Below(path, entry.name);
  if (entry.type == S_IFLNK) {
    std::error_code broken;
    hidden = RelativeTo(top_->path(), fs::canonical(fs::path(PathOf(folder)) / entry.name, broken));
  }
  if (hidden && !hidden->empty()) covers[*hidden] = {*hidden};
}

void SecretSearch::Strip(int folder, const std::string& path, const FolderEntry& entry) {
  const std::string whole = Below(path, entry.name);
  const auto status = StatusAt(folder, entry.name);
  if (!status || std::cmp_greater(status->st_size, 4 * kMiB) || IsShown(whole)) return;
  const std::string text = ReadSmallFile(folder, entry.name);
  // Git's is known by its content too, as a run in place could have taken the rest of the repository away.
  const bool is_known = entry.name == ".npmrc" || is_repository_ || IsInGitDir(path) ||
                        text.contains("[core]") || text.contains("[remote ");
  std::string clean = is_known ? WithoutCredentials(text) : text;
  if (clean == text) return;
  if (entry.type == S_IFLNK) {
    Hide(folder, path, entry);
    return;
  }
  covers[whole] = {whole, Cover::Kind::kReplaced, std::move(clean)};
  announcements_[whole] = "the credentials in " + whole;
  if (entry.name == ".npmrc") hidden_by_name_.push_back(whole);
}

void SecretSearch::ShowAs(const std::string& path, std::string_view blob) {
  if (const auto status = top_->Status(path);
      status && std::cmp_equal(status->st_size, blob.size()) && ReadSmallFile(top_->fd(), path) == blob) {
    covers.erase(path);
    const auto protects = [&](const std::string& glob) { return MatchesFileGlob(glob, "/" + path); };
    if (rules_->in_place && (ProtectedFiles().Find(ParentOf("/" + path), LastName(path)) ||
                             std::ranges::any_of(rules_->protect, protects)))
      covers[path] = {path, Cover::Kind::kReadOnly};
  } else {
    covers[path] = {path, Cover::Kind::kReplaced, std::string(blob)};
    announcements_[path] = "your changes to " + path;
  }
}

void SecretSearch::ShowWhatGitHas() {
  std::map<std::string, std::vector<std::string>> by_checkout;
  for (const std::string& path : hidden_by_name_) {
    std::string checkout = ParentOf(path);
    while (!checkout.empty() && !checkouts_.contains(checkout)) checkout = ParentOf(checkout);
    if (checkouts_.contains(checkout) && !path.contains('\n')) by_checkout[checkout].push_back(path);
  }
  for (const auto& [checkout, paths] : by_checkout) {
    const Git git = Git::In(*environment_, top_->path() / checkout).ForQueries();
    std::string names;
    for (const std::string& path : paths)
      names += ":0:" + path.substr(checkout.empty() ? 0 : checkout.size() + 1) + "\n";
    const std::string blobs = git.Ask({"cat-file", "--batch=%(objectsize)"}, names).value_or("");
    std::string_view rest = blobs;
    for (size_t i = 0; i < paths.size() && !rest.empty(); ++i) {
      const std::string_view header = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(header.size() + 1);
      if (header.starts_with(':')) continue;  // Git does not track it.
      const std::string_view blob = rest.substr(0, ParseCount(header));
      rest.remove_prefix(blob.size() + 1);
      if (blob.size() <= kMiB) ShowAs(paths[i], blob);
    }
  }
}

std::vector<std::string> SecretSearch::Announced() const {
  std::vector<std::string> names;
  for (const auto& [path, cover] : covers) {
    if (cover.kind == Cover::Kind::kHidden) names.push_back(path);
    if (cover.kind == Cover::Kind::kReplaced && announcements_.contains(path))
      names.push_back(announcements_.at(path));
  }
  return names;
}

}  // namespace cordon::client
