#include "client/workspace/protection.h"

#include <algorithm>

#include "client/git/repository.h"
#include "client/workspace/folder.h"
#include "client/workspace/secret_files.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

struct ProtectedList {
  std::vector<std::string_view> patterns;
  std::set<std::string_view> with_commands;
  std::set<std::string_view> first_names;
};

const ProtectedList& ReadProtectedList() {
  static const ProtectedList kList = [] {
    constexpr std::string_view kText =
#include "protected_files.txt.inc"
        ;
    ProtectedList list;
    for (const std::string_view line : Split(kText, '\n')) {
      if (line.empty() || line.starts_with('#')) continue;
      const std::string_view pattern = list.patterns.emplace_back(line.substr(0, line.find(' ')));
      if (line.ends_with(" commands")) list.with_commands.insert(pattern);
      list.first_names.insert(pattern.substr(0, pattern.find('/')));
    }
    return list;
  }();
  return kList;
}

void AddCommands(const json::value& value, bool is_command, std::vector<std::string>& commands) {
  if (is_command && value.is_string()) commands.emplace_back(TextOf(value));
  for (const json::value& item : ItemsOf(value)) AddCommands(item, is_command, commands);
  if (!value.is_object()) return;
  for (const auto& field : value.as_object())
    AddCommands(field.value(), field.key() == "command" || field.key() == "args", commands);
}

}  // namespace

const NamePatterns& ProtectedFiles() {
  static const NamePatterns kPatterns(ReadProtectedList().patterns);
  return kPatterns;
}

std::vector<fs::path> PathsRunFrom(const Environment& environment, const fs::path& folder, bool asks_git) {
  std::vector<fs::path> paths = asks_git ? ConfiguredPaths(environment, folder) : std::vector<fs::path>();
  const ProtectedList& list = ReadProtectedList();
  const Fd opened(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  for (const FolderEntry& entry : ListFolder(*opened)) {
    if (!list.first_names.contains(entry.name)) continue;
    for (const std::string_view pattern : list.patterns) {
      if (!IsAtOrBelow(pattern, entry.name)) continue;
      std::error_code absent;
      const fs::path file = fs::weakly_canonical(folder / pattern, absent);
      if (file != folder / pattern) paths.push_back(file);
      if (!list.with_commands.contains(pattern)) continue;
      std::vector<std::string> commands;
      AddCommands(ParseJson(ReadSmallFile(AT_FDCWD, file)), false, commands);
      for (const std::string& command : commands)
        std::ranges::move(PathsInCommand(environment, command, folder), std::back_inserter(paths));
    }
  }
  return paths;
}

Protection::Protection(const Environment& environment, fs::path top, std::vector<std::string> globs)
    : environment_(&environment), top_(std::move(top)), globs_(std::move(globs)) {}

bool Protection::Matches(const std::string& path) const {
  return named_.contains(path) ||
         ProtectedFiles().Find(Below(top_.native(), ParentOf(path)), LastName(path)) ||
         std::ranges::any_of(globs_,
                             [&](const std::string& glob) { return MatchesFileGlob(glob, "/" + path); });
}

bool Protection::ProtectsFolder(const std::string& path) {
  if (const auto known = folders_.find(path); known != folders_.end()) return known->second;
  if (!path.empty() && Protects(path)) return folders_[path] = true;
  const fs::path folder = Below(top_.native(), path);
  for (const fs::path& run :
       PathsRunFrom(*environment_, folder, path.empty() || StatusAt(AT_FDCWD, folder / ".git"))) {
    if (const auto below = RelativeTo(top_, run); below && !below->empty()) named_.insert(*below);
  }
  return folders_[path] = false;
}

bool Protection::Protects(const std::string& path) { return ProtectsFolder(ParentOf(path)) || Matches(path); }

bool Protection::IsAtOrAboveProtected(const std::string& path) {
  if (Protects(path) || ProtectedFiles().HasFolder(LastName(path))) return true;
  const auto next = named_.lower_bound(path + "/");
  return (next != named_.end() && IsAtOrBelow(*next, path)) ||
         std::ranges::any_of(globs_, [&](const std::string& glob) { return IsAtOrBelow(glob, "/" + path); });
}

}  // namespace cordon::client
