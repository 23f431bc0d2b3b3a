#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/sys/files.h"

namespace cordon::client {

// Which of a workspace's files the host's own git would execute, or be told by what to execute.

// The repository of a linked worktree or a submodule, which lies outside it.
struct LinkedRepository {
  fs::path common;  // What is shared as the second tree.
  std::string own;  // The workspace's own folder below that. Empty for a submodule.
};

// Unset if the workspace is neither. Its .git file alone is not believed: the repository must point back.
std::optional<LinkedRepository> FindLinkedRepository(const Environment& environment,
                                                     const fs::path& workspace);

// The files and folders that the configuration of the repository at `folder` makes git run or read as more
// configuration, as absolute paths: core.hooksPath, includes, and the targets of linked hooks.
std::vector<fs::path> ConfiguredPaths(const Environment& environment, const fs::path& folder);

// For a path in a .git folder: whether it holds only history, and never a command or a setting.
bool IsPlainGitData(std::string_view path);

// Whether a folder with these entries is one that git would take for a repository, whatever it is called.
bool LooksLikeGitDir(const std::function<bool(const std::string&)>& has);

// The entries of such a folder that can make git execute something.
inline constexpr std::string_view kCommandingEntries =
    "config config.worktree commondir hooks rebase-merge sequencer";

// For a command that reads only configuration and refs. A FIFO among those would hold git for ever.
inline constexpr std::chrono::seconds kGitQueryLimit{10};
// For one that walks the history or the index.
inline constexpr std::chrono::minutes kGitHistoryLimit{10};

// Runs the caller's git, for a command that starts no other program. Unset if it fails. Throws if it does not
// finish, since what it would have said may be what keeps the user safe.
std::optional<std::string> AskGit(const Environment& environment, const fs::path& folder,
                                  std::vector<std::string> arguments,
                                  std::chrono::seconds time_limit = kGitQueryLimit, int input = kDevNull);

}  // namespace cordon::client
