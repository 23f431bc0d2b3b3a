#include "client/workspace/git_files.h"

#include <algorithm>

#include "client/host/tools.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

std::string FirstLineOf(const fs::path& file) {
  return fs::is_regular_file(file) ? std::string(Trim(ReadFile(file, 16 * kKiB))) : "";
}

bool IsOneOf(std::string_view word, std::string_view list) {
  return std::ranges::count(Split(list, ' '), word) > 0;
}

bool IsHistory(std::span<const std::string_view> parts) {
  const std::string_view first = parts.front();
  if (parts.size() == 1) {
    return first.ends_with("HEAD") || first.starts_with("sharedindex.") ||
           IsOneOf(first,
                   "index packed-refs shallow description AUTO_MERGE COMMIT_EDITMSG MERGE_MSG MERGE_MODE "
                   "SQUASH_MSG");
  }
  if (first == "info") return IsOneOf(parts[1], "exclude refs");
  if (first == "objects") return !parts.back().ends_with("alternates");
  return IsOneOf(first, "refs logs reftable") || (first == "lfs" && parts[1] == "objects");
}

}  // namespace

std::optional<std::string> AskGit(const Environment& environment, const fs::path& folder,
                                  std::vector<std::string> arguments, std::chrono::seconds time_limit,
                                  int input) {
  arguments.insert(arguments.begin(), {"-C", folder, "-c", "safe.directory=*", "-c", "core.fsmonitor=false"});
  try {
    return RunAsCaller(environment, "git", std::move(arguments),
                       {.purpose = "ask git about " + folder.native(),
                        .quiet = true,
                        .time_limit = time_limit,
                        .input = input});
  } catch (const Error& error) {
    if (!error.facts().contains("time_limit")) return std::nullopt;
    throw Error(error.code(),
                fmt::format("{}; check that its configuration includes only ordinary files", error.what()),
                error.facts());
  }
}

std::optional<LinkedRepository> FindLinkedRepository(const Environment& environment,
                                                     const fs::path& workspace) {
  const std::string pointer = FirstLineOf(workspace / ".git");
  if (!pointer.starts_with("gitdir: ")) return std::nullopt;
  std::error_code absent;
  const fs::path own = fs::canonical(workspace / pointer.substr(8), absent);
  if (!absent && IsWithin(own, workspace)) return std::nullopt;
  if (!absent && fs::exists(own / "commondir")) {
    const fs::path common = fs::weakly_canonical(own / FirstLineOf(own / "commondir"));
    const bool points_back = fs::equivalent(own / FirstLineOf(own / "gitdir"), workspace / ".git", absent);
    if (points_back && own.parent_path() == common / "worktrees")
      return LinkedRepository{common, own.lexically_relative(common)};
  } else if (const auto tree =
                 absent ? std::nullopt
                        : AskGit(environment, "/", {"config", "--file", own / "config", "core.worktree"})) {
    if (fs::equivalent(own / Trim(*tree), workspace, absent)) return LinkedRepository{own};
  }
  environment.Notify(
      "the workspace's .git names a repository that does not name it in turn, so git will not work inside; "
      "try `git worktree repair`");
  return std::nullopt;
}

std::vector<fs::path> ConfiguredPaths(const Environment& environment, const fs::path& folder) {
  std::vector<fs::path> paths;
  const std::string listing =
      AskGit(environment, folder, {"config", "--show-origin", "--null", "--list"}).value_or("");
  const auto items = Split(listing, '\0');
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (!items[i].starts_with("file:")) continue;
    const fs::path origin = folder / items[i].substr(5);
    const std::string_view key = items[i + 1].substr(0, items[i + 1].find('\n'));
    const std::string_view value = items[i + 1].substr(std::min(key.size() + 1, items[i + 1].size()));
    if (value.empty()) continue;
    if (key.starts_with("include") && key.ends_with(".path"))
      paths.emplace_back(environment.HostPath(value, origin.parent_path()));
    if (key == "core.fsmonitor" && value.contains('/'))
      paths.emplace_back(environment.HostPath(value, folder));
    if (key != "core.hookspath") continue;
    const fs::path hooks = environment.HostPath(value, folder);
    // Husky's call those beside them.
    paths.push_back(hooks.filename() == "_" ? hooks.parent_path() : hooks);
  }
  std::error_code absent;
  paths.push_back(folder / ".git/hooks");
  for (const fs::directory_entry& hook : fs::directory_iterator(folder / ".git/hooks", absent)) {
    if (hook.is_symlink()) paths.push_back(hook);
  }
  for (fs::path& path : paths) path = fs::weakly_canonical(path, absent);
  return paths;
}

bool IsPlainGitData(std::string_view path) {
  const auto all = Split(path, '/');
  const auto top =
      std::ranges::find_if(all, [](std::string_view part) { return EqualsIgnoringCase(part, ".git"); });
  const std::span<const std::string_view> parts(top + 1, all.end());
  if (parts.empty()) return false;
  if (parts.front() != "modules" && parts.front() != "worktrees") return IsHistory(parts);
  // A submodule's name may have any number of parts, so where its own folder begins is not known.
  if (std::ranges::any_of(parts,
                          [](std::string_view part) { return IsOneOf(Lowercase(part), kCommandingEntries); }))
    return false;
  for (size_t start = 2; start < parts.size(); ++start) {
    if (IsHistory(parts.subspan(start))) return !parts.back().ends_with("alternates");
  }
  return false;
}

bool LooksLikeGitDir(const std::function<bool(const std::string&)>& has) {
  return has("HEAD") && (has("objects") || has("commondir"));
}

}  // namespace cordon::client
