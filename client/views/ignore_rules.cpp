#include "client/views/ignore_rules.h"

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

std::string WithoutSlash(const std::string& path) {
  return path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

// The run's own info/exclude counts for nothing.
std::string UsersExcludes(const Environment& environment, const fs::path& checkout) {
  if (!StatusAt(AT_FDCWD, checkout / ".git")) return "";
  const Git git = Git::In(environment, checkout).ForQueries();
  std::string global = git.AskLine({"config", "--path", "core.excludesFile"});
  const std::string config = environment.Get("XDG_CONFIG_HOME");
  if (global.empty())
    global = (config.empty() ? environment.Get("HOME") + "/.config" : config) + "/git/ignore";
  return ReadSmallFile(AT_FDCWD, checkout / global) + "\n" +
         ReadSmallFile(AT_FDCWD, checkout / git.AskLine({"rev-parse", "--git-path", "info/exclude"}));
}

void MatchInCheckout(const Environment& environment, const fs::path& top, const TreeView& view,
                     const std::string& checkout, const std::set<std::string>& paths,
                     std::set<std::string>& matched) {
  const size_t skipped = checkout.empty() ? 0 : checkout.size() + 1;
  std::map<std::string, std::string> rules;  // By folder.
  std::string names;
  for (const std::string& path : paths) {
    for (std::string folder = WithoutSlash(path); folder != checkout;) {
      folder = ParentOf(folder);
      const auto [own, is_new] = rules.try_emplace(folder);
      if (!is_new) break;
      own->second = view.SmallText(Below(folder, ".gitignore"), 16 * kMiB);
    }
    names.append("./").append(path, skipped).push_back('\0');
  }
  std::erase_if(rules, [](const auto& entry) { return entry.second.empty(); });
  const std::string excludes = UsersExcludes(environment, top / checkout);
  if (rules.empty() && excludes.empty()) return;

  const ScratchRepository scratch(environment);
  WriteAll(*scratch.folder().Create("info/exclude"), excludes, "git's excludes");
  fs::create_directory(scratch.path() / "tree");
  for (const auto& [folder, text] : rules) {
    WriteAll(*scratch.folder().Create("tree/" + Below(folder, ".gitignore").substr(skipped)), text,
             "a .gitignore");
  }
  const Git git =
      scratch.git().WithWorkTree(scratch.path() / "tree").WithSetting("core.excludesFile", "/dev/null");
  const Git::Result result = git.Try({"check-ignore", "--no-index", "-z", "--stdin"}, names);
  if (result.status > 1) Fail(Code::kToolFailed, "git could not say what it ignores: {}", result.errors);
  for (const std::string_view name : Items(result.output)) matched.insert(Below(checkout, name.substr(2)));
}

}  // namespace

const std::string& CheckoutFinder::Of(const std::string& path) {
  const std::string folder = ParentOf(WithoutSlash(path));
  if (const auto known = by_folder_.find(folder); known != by_folder_.end()) return known->second;
  std::string checkout = folder.empty() || view_->Peek(Below(folder, ".git")).Exists() ? folder : Of(folder);
  return by_folder_[folder] = std::move(checkout);
}

std::set<std::string> MatchIgnoreRules(const Environment& environment, const fs::path& top,
                                       const TreeView& view, const std::vector<std::string>& paths) {
  // Each repository has its own rules, and may itself be ignored by the one around it.
  CheckoutFinder checkouts(view);
  std::map<std::string, std::set<std::string>> by_checkout;
  for (std::string path : paths) {
    while (path != "/" && by_checkout[checkouts.Of(path)].insert(path).second)
      path = checkouts.Of(path) + "/";
  }
  std::set<std::string> matched;
  for (const auto& [checkout, own] : by_checkout) {
    if (matched.contains(checkout + "/")) {
      matched.insert(own.begin(), own.end());
    } else {
      MatchInCheckout(environment, top, view, checkout, own, matched);
    }
  }
  return matched;
}

}  // namespace cordon::client
