#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/sys/files.h"

namespace cordon::client {

// The repository of a linked worktree or a submodule, which lies outside it.
struct LinkedRepository {
  fs::path common;  // What is shared as the second tree.
  std::string own;  // The workspace's own folder below that. Empty for a submodule.
};

// Unset if the workspace is neither. Its .git file alone is not believed: the repository must point back.
std::optional<LinkedRepository> FindLinkedRepository(const Environment& environment,
                                                     const fs::path& workspace);

// The object folders of other repositories that this one borrows from, as after `git clone --shared`.
std::vector<fs::path> BorrowedObjects(const Environment& environment, const fs::path& git_dir);

// What git would run, or read as more configuration, when it is used in `folder`, as absolute paths: its
// hooks, its includes, and each file that a setting names, unless that setting is known to run nothing.
std::vector<fs::path> ConfiguredPaths(const Environment& environment, const fs::path& folder);

// The paths that a command line may run, if it starts in `folder`.
std::vector<fs::path> PathsInCommand(const Environment& environment, std::string_view command,
                                     const fs::path& folder);

// Whether a folder with these entries is one that git would take for a repository, whatever it is called.
bool LooksLikeGitDir(const std::function<bool(const std::string&)>& has);

// The entries of such a folder that can make git execute something.
inline constexpr std::string_view kExecutableGitEntries =
    "config config.worktree commondir hooks rebase-merge sequencer";

}  // namespace cordon::client
