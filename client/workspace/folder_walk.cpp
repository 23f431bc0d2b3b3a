#include "client/workspace/folder_walk.h"

#include <algorithm>

#include <climits>

#include "client/workspace/git_files.h"
#include "common/base/error.h"

namespace cordon::client {

OpenedUp::OpenedUp(int folder) : folder_(folder) {
  const mode_t mode = StatusOf(folder).st_mode & ALLPERMS;
  if ((mode & S_IRWXU) != S_IRWXU && chmod(PathOf(folder).c_str(), mode | S_IRWXU) == 0) old_mode_ = mode;
}

OpenedUp::~OpenedUp() {
  if (old_mode_) chmod(PathOf(folder_).c_str(), *old_mode_);
}

void FolderWalk::From(int folder, const std::string& path) const {
  if (path.size() > PATH_MAX)
    Fail("the workspace has folders nested too deep to search, at {}…; remove them", path.substr(1, 60));
  std::optional<OpenedUp> opened;
  if (opens_up) opened.emplace(folder);
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  };
  const auto entries = ListFolder(folder);
  attempt([&] { visit(folder, path, entries); });
  const bool is_git_dir = path.ends_with("/.git") && IsGitDir(entries);
  for (const FolderEntry& entry : entries) {
    if (entry.type != S_IFDIR || stop.stop_requested() || (is_git_dir && entry.name == "objects")) continue;
    attempt([&] {
      const Fd child = OpenBeneath(folder, entry.name, O_PATH | O_DIRECTORY);
      if (!child && errno == EMFILE) Check(-1, "search {}", path);
      if (child) From(*child, fmt::format("{}/{}", path, entry.name));
    });
  }
  if (failure) std::rethrow_exception(failure);
}

bool HasEntry(const std::vector<FolderEntry>& entries, const std::string& name) {
  return std::ranges::find(entries, name, &FolderEntry::name) != entries.end();
}

bool IsGitDir(const std::vector<FolderEntry>& entries) {
  return LooksLikeGitDir([&](const std::string& name) { return HasEntry(entries, name); });
}

}  // namespace cordon::client
