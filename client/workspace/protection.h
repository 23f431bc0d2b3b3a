#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/host/environment.h"
#include "client/workspace/name_patterns.h"

namespace cordon::client {

// The list in protected_files.txt.
const NamePatterns& ProtectedFiles();

// The paths that the settings in a folder make git or an agent run, and where its protected links lead.
std::vector<fs::path> PathsRunFrom(const Environment& environment, const fs::path& folder, bool asks_git);

// Says which paths of a folder a run must not change unasked: those that the user's tools run, and those of
// --protect.
class Protection {
 public:
  Protection(const Environment& environment, fs::path top, std::vector<std::string> globs);

  // Whether it is protected, or lies in a protected folder. It may ask git.
  bool Protects(const std::string& path);
  // Whether a link here would lead a tool that looks for a protected file to another.
  bool IsAtOrAboveProtected(const std::string& path);

 private:
  bool ProtectsFolder(const std::string& path);
  bool Matches(const std::string& path) const;

  const Environment* environment_;
  fs::path top_;
  std::vector<std::string> globs_;
  std::set<std::string> named_;  // By the settings of the folders that have been passed so far.
  std::unordered_map<std::string, bool> folders_;
};

}  // namespace cordon::client
