#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/sys/process.h"

namespace cordon::client {

// The caller's git, set up for one repository. It runs no hook and reaches no remote. Every call blocks.
class Git {
 public:
  using Words = std::vector<std::string>;
  struct Result {
    int status;
    std::string output;
    std::string errors;
  };

  // For a command that reads only configuration and refs. A FIFO among those would hold git for ever.
  static constexpr std::chrono::seconds kQueryLimit{10};

  // In one of the user's folders. For root, git runs as the repository's owner.
  static Git In(const Environment& environment, const fs::path& folder);
  // In a repository of our own, with none of the user's configuration.
  static Git Isolated(const Environment& environment, const fs::path& git_dir);

  Git WithVariable(const std::string& name, const std::string& value) const;
  Git WithSetting(const std::string& key, const std::string& value) const;
  // The commands start in `below`, which is relative to the work tree.
  Git WithWorkTree(const fs::path& top, const fs::path& below = {}) const;
  Git ForQueries() const;
  // For a command that must finish even if we are killed. It holds the lock until then.
  Git Holding(int lock) const;
  bool IsAnotherUser() const { return !switch_user_.empty(); }

  // Each throws if git does not finish in time.
  Result Try(const Words& words, std::string_view input = {}) const;
  // Unset if git fails, or is not installed.
  std::optional<std::string> Ask(const Words& words, std::string_view input = {}) const;
  // The same without the final newline, and empty on failure.
  std::string AskLine(const Words& words) const;
  // These throw with git's own message if it fails.
  std::string Run(const Words& words, std::string_view input = {}) const;
  std::string RunLine(const Words& words, std::string_view input = {}) const;
  // `meanwhile` may write to the other end of `input`, or read that of `output`.
  void Stream(const Words& words, Fd input, Fd output, const std::function<void()>& meanwhile = {}) const;

 private:
  Git(Environment environment, const fs::path& folder);
  Result Execute(const Words& words, Fd input, Fd output, const std::function<void()>& meanwhile) const;

  Environment environment_;
  Words options_;
  Words switch_user_;
  std::chrono::seconds time_limit_ = std::chrono::minutes(30);
  int lock_ = -1;
  bool is_isolated_ = false;
};

// The items of an output in which each ends with `end`.
std::vector<std::string_view> Items(std::string_view output, char end = '\0');
// A file in memory, to be read from its start.
Fd MemoryFile(std::string_view content = {});

}  // namespace cordon::client
