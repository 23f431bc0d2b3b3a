#include "client/bring/belongings.h"

#include <algorithm>

#include "client/bring/settings.h"
#include "client/host/tools.h"
#include "client/workspace/folder.h"
#include "client/workspace/secret_files.h"
#include "common/base/text.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr uint64_t kMostBytes = 128 * kMiB;
constexpr uint64_t kLargestFile = 16 * kMiB;
constexpr int kDeepest = 32;

// None of these holds a login, or names a file or a program that the sandbox lacks.
bool IsBroughtGitSetting(std::string_view key) {
  return MatchesAnyGlob({"user.name",
                         "user.email",
                         "alias.*",
                         "branch.sort",
                         "color.*",
                         "commit.verbose",
                         "core.autocrlf",
                         "core.eol",
                         "core.quotepath",
                         "core.whitespace",
                         "diff.algorithm",
                         "diff.renames",
                         "fetch.prune",
                         "init.defaultbranch",
                         "merge.conflictstyle",
                         "merge.ff",
                         "pull.ff",
                         "pull.rebase",
                         "push.autosetupremote",
                         "push.default",
                         "rebase.autosquash",
                         "rebase.autostash",
                         "rerere.enabled",
                         "tag.sort"},
                        key);
}

std::string GitSetting(std::string_view key, std::string value) {
  for (const auto& [plain, escaped] : {std::pair{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}})
    value = Replaced(value, plain, escaped);
  const size_t dot = key.rfind('.');
  return fmt::format("[{}]\n\t{} = \"{}\"\n", key.substr(0, dot), key.substr(dot + 1), value);
}

fs::path SourceOf(const Environment& environment, const Agent::Brought& brought, const std::string& path) {
  const std::string moved = environment.Get(brought.folder_variable);
  if (moved.empty() || !path.starts_with(brought.folder)) return fs::path(environment.Get("HOME")) / path;
  return environment.Absolute(moved) / RelativeTo(brought.folder, path).value_or(path);
}

// Also by the name of any folder that it lies in, as a link may lead there.
bool IsSecret(const fs::path& source, const fs::path& real, mode_t type) {
  for (fs::path each = real; each.has_relative_path() && (each == real || fs::is_symlink(source));
       each = each.parent_path()) {
    const FolderEntry entry{each.filename(), each == real ? type : S_IFDIR};
    if (IsSecretFile(*Open(each.parent_path(), O_PATH), each.parent_path().native(), entry)) return true;
  }
  return false;
}

}  // namespace

Belongings::Belongings(const Environment& environment, const Policy& policy,
                       const std::optional<Agent>& agent, Scrubber scrubber) {
  if (environment.Get("HOME").starts_with('/')) {
    if (agent) TakeAgents(environment, policy, *agent, scrubber);
    TakeGit(environment, policy, scrubber);
  }
  if (!environment.Get("TZ").empty()) env_["TZ"] = environment.Get("TZ");
  if (policy.image.empty()) {  // An image has its own.
    TakeLocale(environment);
    toolchains_ = Toolchains::Find(environment, policy);
  }
  kinds_.insert(kinds_.end(), toolchains_.names.begin(), toolchains_.names.end());
  for (const Mount& mount : toolchains_.mounts) sources_.push_back(mount.target);
  withheld_ = scrubber.withheld();
}

void Belongings::TakeAgents(const Environment& environment, const Policy& policy, const Agent& agent,
                            Scrubber& scrubber) {
  const Agent::Brought& brought = agent.brought;
  for (const std::string& path : brought.copied) {
    const size_t before = files_.size();
    TakeFiles(environment, SourceOf(environment, brought, path), path, scrubber);
    if (files_.size() > before) sources_.push_back(SourceOf(environment, brought, path));
  }
  for (const std::string& path : brought.shown)
    ShowAtOwnPath(SourceOf(environment, brought, path), policy, shown_);
  for (const Mount& mount : shown_) sources_.push_back(mount.target);

  for (const auto& [path, keys] : brought.keys) {
    const fs::path source = SourceOf(environment, brought, path);
    const std::string text = ReadSmallFile(AT_FDCWD, source);
    const json::value settings = ParseSettings(path, text);
    if (settings.is_null() && !text.empty())
      environment.Notify(fmt::format("{} is not well formed, so it is not brought", source.native()));
    json::value taken = json::object();
    for (const std::string& key : keys) {
      if (!Field(settings, key).is_null()) taken.get_object()[key] = Field(settings, key);
    }
    if (taken.get_object().empty()) continue;
    scrubber.ScrubSettings(taken);
    std::string content = FormatSettings(path, taken);
    // A hook may name its script by the whole path.
    for (const std::string& copied : brought.copied) {
      content = Replaced(content, SourceOf(environment, brought, copied).native(),
                         (fs::path(guest::kHome) / copied).native());
    }
    files_[path] = {std::move(content)};
    sources_.push_back(source);
  }
  if (!sources_.empty()) kinds_.push_back(fmt::format("{}'s set-up", agent.name));
}

// The user's own links are followed, as people keep these among their dotfiles. But a skill, or a clone of
// several, may be a stranger's, so a link in one must stay within that `bound`.
void Belongings::TakeFiles(const Environment& environment, const fs::path& source, const std::string& path,
                           Scrubber& scrubber, int depth, fs::path bound) {
  std::error_code absent;
  const fs::path real = fs::canonical(source, absent);
  const auto status = absent ? std::nullopt : StatusAt(AT_FDCWD, real);
  if (!status || real.filename() == ".git") return;
  if (!bound.empty() && !IsWithin(real, bound)) {
    environment.Notify(
        fmt::format("{} leads out of {}, so it is not brought", source.native(), bound.native()));
    return;
  }
  if (bound.empty() && (depth > 0 || StatusAt(AT_FDCWD, real / ".git"))) bound = real;
  if (IsSecret(source, real, status->st_mode & S_IFMT)) return;
  bytes_ += SpaceOf(*status);
  if (bytes_ > kMostBytes || depth > kDeepest) {
    Fail("your agent's set-up is too large to bring, at {}; move that out of it, or give --no-bring",
         source.native());
  }
  if (S_ISDIR(status->st_mode)) {
    for (const FolderEntry& entry : ListFolder(*Open(real, O_PATH)))
      TakeFiles(environment, real / entry.name, Below(path, entry.name), scrubber, depth + 1, bound);
  } else if (std::cmp_greater(status->st_size, kLargestFile)) {
    environment.Notify(
        fmt::format("{} is over {}, so it is not brought", source.native(), FormatSize(kLargestFile)));
  } else if (S_ISREG(status->st_mode)) {
    std::string content = ReadSmallFile(AT_FDCWD, real);
    json::value settings = path.ends_with("mcp.json") || path.ends_with("-extension.json")
                               ? ParseSettings(path, content)
                               : json::value();
    scrubber.ScrubSettings(settings);
    files_[path] = {
        settings.is_null() ? scrubber.ScrubText(std::move(content)) : FormatSettings(path, settings),
        (status->st_mode & S_IXUSR) != 0};
  }
}

void Belongings::TakeGit(const Environment& environment, const Policy& policy, Scrubber& scrubber) {
  // The key for signing stays outside. These beat a repository's own settings.
  env_.insert({{"GIT_CONFIG_COUNT", "2"},
               {"GIT_CONFIG_KEY_0", "commit.gpgsign"},
               {"GIT_CONFIG_VALUE_0", "false"},
               {"GIT_CONFIG_KEY_1", "tag.gpgsign"},
               {"GIT_CONFIG_VALUE_1", "false"}});
  std::string listed;
  try {
    // In the workspace, as an identity may be only for the folders of one employer.
    listed =
        RunAsCaller(environment, "git", {"config", "--global", "--includes", "--list", "-z"},
                    {.folder = policy.workspace.path.empty() ? "/" : policy.workspace.path, .quiet = true});
  } catch (const Error&) {
    listed.clear();  // The caller has none.
  }
  fs::path ignores = environment.ConfigFolder().parent_path() / "git/ignore";
  for (const std::string_view entry : Split(listed, '\0')) {
    const std::string_view key = entry.substr(0, entry.find('\n'));
    const std::string value(entry.contains('\n') ? entry.substr(key.size() + 1) : "true");
    if (key == "core.excludesfile" && !value.empty()) ignores = environment.HostPath(value);
    if (IsBroughtGitSetting(key) && IsMadeOf(key, ".-")) {
      git_files_[".gitconfig"] +=
          GitSetting(key, key.starts_with("alias.") ? scrubber.ScrubCommand(value) : value);
    }
  }
  if (const std::string text = ReadSmallFile(AT_FDCWD, ignores); !text.empty()) {
    git_files_[kGitIgnores] = text + "\n";
    sources_.push_back(ignores);
  }
  if (git_files_.contains(".gitconfig")) sources_.emplace_back("git's identity, aliases and preferences");
  if (!git_files_.empty()) kinds_.emplace_back("git's settings");
  // Inodes and owners differ inside, for which git would read every file again.
  git_files_[".gitconfig"] +=
      GitSetting("core.checkStat", "minimal") + GitSetting("core.trustctime", "false");
}

void Belongings::TakeLocale(const Environment& environment) {
  for (const auto& [name, value] : environment.variables) {
    // Not every LC_ variable: people pass anything through ssh by that prefix.
    if (MatchesAnyGlob({"LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY",
                        "LC_NUMERIC", "LC_TIME", "NO_COLOR"},
                       name))
      env_[name] = value;
  }
}

std::string Belongings::Summary() const {
  if (kinds_.empty()) return "";
  return Join(kinds_, ", ") +
         (withheld_ == 0 ? "" : fmt::format(", less {} that may be secret", Count(withheld_, "value")));
}

void Belongings::FillHome(const fs::path& home) const {
  for (const auto& [path, file] : files_) {
    fs::create_directories((home / path).parent_path());
    WriteFile(home / path, file.content, file.is_executable ? 0700 : 0600);
  }
}

void Belongings::AddTo(StartCommand& start) const {
  start.env.insert(env_.begin(), env_.end());
  start.env.insert(toolchains_.env.begin(), toolchains_.env.end());
  start.home_files.insert(git_files_.begin(), git_files_.end());
}

}  // namespace cordon::client
