#pragma once

#include "common/policy/policy.h"
#include "common/protocol/launcher.h"
#include "common/sys/files.h"

namespace cordon::client {

// Whether a file or folder of this name is known to hold secrets. It may look into the file.
bool IsSecretFile(int folder, std::string_view folder_path, const FolderEntry& entry);

// Empty unless it is a regular file. It follows a link.
std::string ReadSmallFile(int folder, const std::string& name);

// Git's configuration or an .npmrc, without the credentials in it.
std::string WithoutCredentials(std::string_view text);

inline constexpr const char* kGitIgnores = ".config/git/ignore";

// As a .gitignore.
std::string HiddenFilesForGit(const std::vector<Cover>& covers);

// A --hide, --show or --protect glob in its one spelling: with a leading slash if it is for one place, and
// else for a name at any depth.
std::string NormalGlob(std::string_view glob, const fs::path& workspace);
// `path` has a leading slash.
bool MatchesFileGlob(const std::string& glob, std::string_view path);

}  // namespace cordon::client
