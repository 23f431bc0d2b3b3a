#include "client/git/repository.h"

#include <algorithm>

#include "client/git/git.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

std::string FirstLineOf(const fs::path& file) {
  return fs::is_regular_file(file) ? std::string(Trim(ReadFile(file, 16 * kKiB))) : "";
}

bool RunsNothing(std::string_view key) {
  static const std::vector<std::string> kKeys = {"blame.*",
                                                 "branch.*",
                                                 "color.*",
                                                 "commit.template",
                                                 "core.attributesfile",
                                                 "core.excludesfile",
                                                 "core.worktree",
                                                 "format.*",
                                                 "lfs.url",
                                                 "lfs.fetch*",
                                                 "maintenance.repo",
                                                 "pretty.*",
                                                 "remote.*.fetch",
                                                 "remote.*.push",
                                                 "remote.*url",
                                                 "safe.*",
                                                 "submodule.*.branch",
                                                 "submodule.*.url",
                                                 "submodule.active",
                                                 "url.*",
                                                 "user.*"};
  return MatchesAnyGlob(kKeys, key);
}

}  // namespace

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
  } else if (const auto tree = absent ? std::nullopt
                                      : Git::In(environment, "/")
                                            .ForQueries()
                                            .Ask({"config", "--file", own / "config", "core.worktree"})) {
    if (fs::equivalent(own / Trim(*tree), workspace, absent)) return LinkedRepository{own};
  }
  environment.Notify(
      "the workspace's .git names a repository that does not name it in turn, so git will not work inside; "
      "try `git worktree repair`");
  return std::nullopt;
}

std::vector<fs::path> BorrowedObjects(const Environment& environment, const fs::path& git_dir) {
  std::error_code closed;
  if (!fs::exists(git_dir / "objects/info/alternates", closed)) return {};
  const std::string report = Git::In(environment, git_dir)
                                 .WithSetting("core.quotePath", "false")
                                 .Ask({"count-objects", "--verbose"})
                                 .value_or("");
  std::vector<fs::path> folders;
  for (const std::string_view line : Items(report, '\n')) {
    if (!line.starts_with("alternate: /")) continue;
    // The repository could name any folder of the user's.
    const fs::path objects = fs::weakly_canonical(line.substr(line.find('/')));
    const auto has = [&](const std::string& name) {
      return fs::exists(objects.parent_path() / name, closed);
    };
    if (objects.filename() == "objects" && LooksLikeGitDir(has)) folders.push_back(objects);
  }
  return folders;
}

std::vector<fs::path> PathsInCommand(const Environment& environment, std::string_view command,
                                     const fs::path& folder) {
  std::string words(command);
  std::ranges::replace_if(
      words, [](char letter) { return std::string_view("\t\n\"'`;|&!=<>(){}").contains(letter); }, ' ');
  std::vector<fs::path> paths;
  std::error_code absent;
  const auto add = [&](const fs::path& path, bool even_if_absent) {
    if (fs::is_regular_file(path, absent) || (even_if_absent && !fs::is_directory(path, absent)))
      paths.push_back(path.lexically_normal());
  };
  add(folder / Trim(command), false);  // A path may have spaces.
  for (std::string_view last; const std::string_view word : Split(words, ' ')) {
    if (word.empty()) continue;
    if (std::exchange(last, word) == "-m") {  // A Python module.
      const std::string module = Replaced(std::string(word), ".", "/");
      paths.insert(paths.end(), {folder / (module + ".py"), folder / module / "__main__.py",
                                 folder / module / "__init__.py"});
    }
    const size_t slash = word.find('/');
    add(word.starts_with("~/") ? fs::path(environment.Get("HOME")) / word.substr(2) : folder / word,
        word.contains('/') || word.contains('.'));
    // What comes before the slash may stand for the folder, as $PWD or $(git rev-parse --show-toplevel) does.
    if (slash != std::string_view::npos && (slash == 0 || word.starts_with('$')))
      add(folder / word.substr(slash + 1), slash > 0);
  }
  return paths;
}

std::vector<fs::path> ConfiguredPaths(const Environment& environment, const fs::path& folder) {
  std::error_code absent;
  fs::path top = folder;
  while (top.has_relative_path() && !fs::exists(top / ".git", absent)) top = top.parent_path();
  if (!top.has_relative_path()) top = folder;

  std::vector<fs::path> paths = {top / ".git/hooks"};
  const std::string listing = Git::In(environment, top)
                                  .ForQueries()
                                  .Ask({"config", "--show-origin", "--null", "--list"})
                                  .value_or("");
  const auto items = Items(listing);
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const fs::path origin = top / items[i].substr(items[i].find(':') + 1);
    const std::string_view key = items[i + 1].substr(0, items[i + 1].find('\n'));
    const std::string_view value = items[i + 1].substr(std::min(key.size() + 1, items[i + 1].size()));
    if (items[i].starts_with("file:")) paths.push_back(origin);
    if (value.empty() || RunsNothing(key)) continue;
    if (key.starts_with("include") && key.ends_with(".path")) {
      paths.emplace_back(environment.HostPath(value, origin.parent_path()));
    } else if (key == "core.hookspath" || key == "init.templatedir") {
      // Husky's hooks in `_` run the scripts in the parent folder.
      const fs::path hooks = environment.HostPath(value, top);
      paths.push_back(hooks.filename() == "_" ? hooks.parent_path() : hooks);
    } else {
      std::ranges::move(PathsInCommand(environment, value, top), std::back_inserter(paths));
    }
  }
  // A link counts, and so does what it leads to.
  for (const fs::path& path : std::vector(paths)) {
    paths.push_back(fs::weakly_canonical(path, absent));
    for (const fs::directory_entry& hook : fs::directory_iterator(path, absent)) {
      if (hook.is_symlink()) paths.push_back(fs::weakly_canonical(path / fs::read_symlink(hook), absent));
    }
  }
  return paths;
}

bool LooksLikeGitDir(const std::function<bool(const std::string&)>& has) {
  return has("HEAD") && (has("objects") || has("commondir"));
}

}  // namespace cordon::client
