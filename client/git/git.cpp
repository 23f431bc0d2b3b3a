#include "client/git/git.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "client/host/tools.h"
#include "client/host/users.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

constexpr uint64_t kMostMemory = 8 * kGiB;
constexpr off_t kMostOutput = kGiB;

// Most of git's variables name a repository, as when Cordon is run from a hook.
bool IsForAnotherRepository(std::string_view variable) {
  return variable.starts_with("GIT_") &&
         !MatchesAnyGlob({"GIT_CONFIG_*", "GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_EXEC_PATH", "GIT_PAGER"},
                         variable);
}

bool CanReach(const struct stat& user, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const auto status = StatusAt(AT_FDCWD, folder);
    if (status && status->st_uid != user.st_uid &&
        (status->st_mode & (status->st_gid != 0 || user.st_gid == 0 ? S_IXGRP | S_IXOTH : S_IXOTH)) == 0)
      return false;
  }
  return true;
}

void RequireSuccess(const Git::Words& words, const Git::Result& result) {
  if (result.status != 0) {
    Fail(Code::kToolFailed, "git {} failed: {}", words.front(),
         Replaced(std::string(Trim(result.errors).substr(0, 400)), "\n", "; "));
  }
}

std::string WithoutNewline(std::string line) {
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

}  // namespace

Git::Git(Environment environment, const fs::path& folder)
    : environment_(std::move(environment)),
      options_{"-c", "safe.directory=*", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"} {
  options_.insert(options_.end(), {"-C", folder});
  std::erase_if(environment_.variables,
                [](const auto& entry) { return IsForAnotherRepository(entry.first); });
  environment_.variables.insert(
      {{"GIT_ALLOW_PROTOCOL", "none"}, {"GIT_NO_REPLACE_OBJECTS", "1"}, {"GIT_OPTIONAL_LOCKS", "0"}});
}

Git Git::In(const Environment& environment, const fs::path& folder) {
  Git git(environment, folder);
  const auto own = StatusAt(AT_FDCWD, folder / ".git");
  const auto owner = own ? own : StatusAt(AT_FDCWD, folder);
  // An owner who cannot reach the folder has not set it up, and could not work in it.
  if (geteuid() == 0 && owner && owner->st_uid != 0 && CanReach(*owner, folder)) {
    git.switch_user_ = {fmt::format("--reuid={}", owner->st_uid), fmt::format("--regid={}", owner->st_gid),
                        FindUser(owner->st_uid) ? "--init-groups" : "--clear-groups", "--no-new-privs",
                        "git"};
    std::erase_if(git.environment_.variables, [](const auto& entry) {
      return entry.first != "PATH" && !entry.first.starts_with("GIT_");
    });
  }
  return git;
}

Git Git::Isolated(const Environment& environment, const fs::path& git_dir) {
  Git git(environment, git_dir);
  git.is_isolated_ = true;
  auto& variables = git.environment_.variables;
  std::erase_if(variables, [](const auto& entry) {
    return entry.first.starts_with("GIT_CONFIG_") || entry.first.starts_with("GIT_AUTHOR_") ||
           entry.first.starts_with("GIT_COMMITTER_");
  });
  variables.insert({{"GIT_DIR", git_dir},
                    {"GIT_CONFIG_NOSYSTEM", "1"},
                    {"GIT_CONFIG_GLOBAL", "/dev/null"},
                    {"GIT_ATTR_NOSYSTEM", "1"}});
  return git;
}

Git Git::WithVariable(const std::string& name, const std::string& value) const {
  Git git = *this;
  git.environment_.variables[name] = value;
  return git;
}

Git Git::WithSetting(const std::string& key, const std::string& value) const {
  Git git = *this;
  git.options_.insert(git.options_.end(), {"-c", key + "=" + value});
  return git;
}

Git Git::WithWorkTree(const fs::path& top, const fs::path& below) const {
  Git git = WithVariable("GIT_WORK_TREE", top);
  git.options_.insert(git.options_.end(), {"-C", top / below});
  return git;
}

Git Git::ForQueries() const {
  Git git = *this;
  git.time_limit_ = kQueryLimit;
  return git;
}

Git Git::Holding(int lock) const {
  Git git = *this;
  git.lock_ = lock;
  return git;
}

Git::Result Git::Execute(const Words& words, Fd input, Fd output,
                         const std::function<void()>& meanwhile) const {
  Words all = switch_user_;
  for (const Words* part : {&options_, &words}) all.insert(all.end(), part->begin(), part->end());
  Tool tool = CallersTool(environment_, IsAnotherUser() ? "setpriv" : "git", std::move(all), "run git");
  const Fd errors = MemoryFile();
  tool.descriptors = {*input, *output, *errors, lock_};
  tool.has_own_session = lock_ >= 0 || IsAnotherUser() || environment_.is_borrowed;
  Process process = StartTool(tool);
  // A few small trees can stand for billions of paths.
  const rlimit memory{kMostMemory, kMostMemory};
  if (is_isolated_) prlimit(process.pid(), RLIMIT_DATA, &memory, nullptr);
  input = {};
  output = {};
  if (meanwhile) meanwhile();
  if (!AwaitReadable(process.fd(), After(time_limit_))) {
    const std::string limit = FormatDuration(1000 * time_limit_.count());
    throw Error(
        Code::kToolFailed,
        fmt::format(
            "git {} did not finish within {}; check that its configuration includes only ordinary files",
            words.front(), limit),
        {{"time_limit", limit}});
  }
  return {.status = process.Wait(), .errors = ReadAgain(*errors, "git's errors")};
}

Git::Result Git::Try(const Words& words, std::string_view input) const {
  const Fd output(Check(memfd_create("cordon", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a file in memory"));
  Check(ftruncate(*output, kMostOutput) | fcntl(*output, F_ADD_SEALS, F_SEAL_GROW), "bound git's output");
  Result result = Execute(words, MemoryFile(input), Duplicate(*output), {});
  result.output = TextOf(Extent{*output, 0, static_cast<uint64_t>(lseek(*output, 0, SEEK_CUR))});
  return result;
}

std::optional<std::string> Git::Ask(const Words& words, std::string_view input) const {
  try {
    Result result = Try(words, input);
    return result.status == 0 ? std::optional(std::move(result.output)) : std::nullopt;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    return std::nullopt;
  }
}

std::string Git::AskLine(const Words& words) const { return WithoutNewline(Ask(words).value_or("")); }

std::string Git::Run(const Words& words, std::string_view input) const {
  Result result = Try(words, input);
  RequireSuccess(words, result);
  return std::move(result.output);
}

std::string Git::RunLine(const Words& words, std::string_view input) const {
  return WithoutNewline(Run(words, input));
}

void Git::Stream(const Words& words, Fd input, Fd output, const std::function<void()>& meanwhile) const {
  RequireSuccess(words, Execute(words, std::move(input), std::move(output), meanwhile));
}

std::vector<std::string_view> Items(std::string_view output, char end) {
  auto items = Split(output, end);
  if (!items.empty() && items.back().empty()) items.pop_back();
  return items;
}

Fd MemoryFile(std::string_view content) {
  Fd file(Check(memfd_create("cordon", MFD_CLOEXEC), "make a file in memory"));
  WriteAll(*file, content, "a file in memory");
  lseek(*file, 0, SEEK_SET);
  return file;
}

}  // namespace cordon::client
