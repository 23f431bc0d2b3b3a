#pragma once

#include "client/bring/scrubber.h"
#include "client/bring/toolchains.h"
#include "client/policy/agents.h"

namespace cordon::client {

// What a run gets of the caller's own set-up, without the credentials in it. Gathering it blocks.
class Belongings {
 public:
  Belongings() = default;
  Belongings(const Environment& environment, const Policy& policy, const std::optional<Agent>& agent,
             Scrubber scrubber);

  const Toolchains& toolchains() const { return toolchains_; }
  // Folders of the agent's, which must still be searched for secrets.
  const std::vector<Mount>& shown() const { return shown_; }
  // In a few words. Empty if there is nothing.
  std::string Summary() const;
  // The host's paths.
  const std::vector<std::string>& sources() const { return sources_; }

  // Only for a home that no agent has written to yet.
  void FillHome(const fs::path& home) const;
  void AddTo(StartCommand& start) const;

 private:
  struct File {
    std::string content;
    bool is_executable = false;
  };

  void TakeAgents(const Environment& environment, const Policy& policy, const Agent& agent,
                  Scrubber& scrubber);
  void TakeFiles(const Environment& environment, const fs::path& source, const std::string& path,
                 Scrubber& scrubber, int depth = 0, fs::path bound = {});
  void TakeGit(const Environment& environment, const Policy& policy, Scrubber& scrubber);
  void TakeLocale(const Environment& environment);

  std::map<std::string, File> files_;  // By their paths in the home.
  uint64_t bytes_ = 0;
  std::map<std::string, std::string> git_files_;
  std::map<std::string, std::string> env_;
  Toolchains toolchains_;
  std::vector<Mount> shown_;
  std::vector<std::string> kinds_;
  std::vector<std::string> sources_;
  size_t withheld_ = 0;
};

}  // namespace cordon::client
