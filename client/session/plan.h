#pragma once

#include "client/bring/belongings.h"
#include "client/bring/install.h"
#include "client/git/repository.h"
#include "client/image/cache.h"
#include "client/policy/flags.h"
#include "client/policy/packages.h"
#include "client/saved/saved_memory.h"
#include "client/workspace/folder.h"
#include "common/protocol/gateway.h"
#include "common/protocol/run.h"
#include "common/sys/fd.h"

namespace cordon::client {

// What a run keeps from the one that it resumes, or whose snapshot it starts from.
struct Inherited {
  std::map<std::string, std::string> tokens;
  PinnedImage image;
};

// All that is worked out, as the caller, before a daemon hears of the run. Making one blocks: it may
// unpack an image, and run the caller's tools.
class RunPlan {
 public:
  // One that `may_idle` needs no command, and then only waits for `cordon exec`.
  RunPlan(const Environment& environment, Policy policy, std::vector<std::string> command,
          bool may_idle = false, Inherited inherited = {});

  const Environment& environment() const { return environment_; }
  // For tools that run while the agent does: nothing that it can write is on the PATH.
  Environment EnvironmentBesideRun() const;
  // With the agent's mounts, and without anything from which a daemon could learn a secret.
  const Policy& policy() const { return policy_; }
  const std::vector<std::string>& command() const { return command_; }
  const std::optional<Agent>& agent() const { return agent_; }
  const std::map<std::string, std::string>& tokens() const { return tokens_; }
  PinnedImage pinned_image() const { return {policy_.image, image_.digest}; }
  const GatewaySecrets& secrets() const { return secrets_; }
  // By the index of the repository. These never leave this process.
  const std::map<size_t, std::string>& app_keys() const { return app_keys_; }

  const std::optional<LinkedRepository>& linked() const { return linked_; }

  const Belongings& belongings() const { return belongings_; }

  // The policy's mounts after this many hold only programs and git's objects, and are not searched for
  // secrets.
  size_t users_mounts() const { return users_mounts_; }
  // No descriptor if the run has no image.
  Fd OpenImageRoot() const;
  // One that is a folder of the user's may, unlike one in the cache.
  bool ImageMayChange() const { return !policy_.image.empty() && !image_.in_use; }
  // `home` is null unless the run keeps one. Settings that it has are merged with the preset's.
  StartCommand CommandFor(const SandboxReady& sandbox, const Folder* home) const;

  // Plans what the flags --git, --packages and --publish would add to the live run. The work blocks, and owns
  // all that it uses.
  std::function<RunPlan()> PlanAddition(const FlagValues& flags) const;
  // Throws unless the memory suits this plan, which then takes its mounts: those that Cordon adds depend on
  // the shell and the day.
  void AdaptTo(const SavedMemory& memory);
  // Fills in the plan's part. `mapped_files` is the init's list.
  void DescribeIn(SavedMemory& memory, std::string_view mapped_files) const;

  // Throws if the run cannot have the addition as well.
  void RefuseIfAtOdds(const RunPlan& addition) const;
  void Add(const RunPlan& addition);

 private:
  void PlanFolders();
  void Bring();
  std::string SearchPath() const;
  void AddProviders(const SandboxReady& sandbox, StartCommand& start) const;
  void AddPackageSettings(StartCommand& start) const;
  const std::string& TokenFor(const std::string& purpose, size_t bytes);
  void BrokerLlm(const std::string& name, LlmPolicy& llm);
  void BrokerGit(GitPolicy& git);
  void BrokerApi(AllowRule& rule);
  void BrokerAuthorizer(AuthorizePolicy& authorize);
  // Takes what could reveal the secret out of its source, and refuses a run that would hand the agent the
  // secret in some other way.
  void ScrubSource(SecretSource& source, const std::string& secret, std::string_view purpose) const;

  Environment environment_;
  Policy policy_;
  std::vector<std::string> layout_ = LayoutOf(policy_);
  std::vector<std::string> command_;
  std::map<std::string, std::string> tokens_;
  std::optional<Agent> agent_;
  Belongings belongings_;
  Install install_;
  PackageSettings packages_;
  Image image_;
  std::optional<LinkedRepository> linked_;
  size_t users_mounts_ = policy_.mounts.size();
  GatewaySecrets secrets_;
  std::map<size_t, std::string> app_keys_;
};

}  // namespace cordon::client
