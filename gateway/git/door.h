#pragma once

#include <list>

#include "common/policy/rule_engine.h"
#include "gateway/core/door.h"
#include "gateway/git/lfs.h"
#include "gateway/git/push_gate.h"

namespace cordon::gateway {

// Git's smart HTTP protocol and LFS, for the policy's repositories. It takes paths of the form /HOST/PATH,
// and /ssh from the shim that replaces git's ssh.
class GitDoor final : public Door {
 public:
  GitDoor(git::MintedTokens& tokens, Services& services, const RuleEngine& rules)
      : rules_(&rules), tokens_(&tokens), services_(&services) {}

  // In the order that the client has them. Both lists must outlive the door.
  void Add(const std::vector<GitPolicy>& repositories, const std::vector<std::string>& secrets);

  Task<> Serve(Exchange& exchange, std::string_view path) override;
  Task<> Close() override { return tokens_->RevokeAll(); }

 private:
  struct Repository {
    git::Remote remote;
    git::PushGate gate;
    git::Lfs lfs;

    Repository(size_t index, const GitPolicy& policy, const std::string& secret, git::MintedTokens& tokens,
               Services& services);
  };

  // Null if it is not listed.
  Repository* Find(std::string_view name);
  Task<> Route(Exchange& exchange, std::string_view name, std::string_view action);
  Task<> Advertise(Exchange& exchange, git::Remote& remote, GitService service);
  Task<> Forward(Exchange& exchange, git::Remote& remote, GitService service);
  Task<> ServeSsh(Exchange& exchange);
  Reply RefusalReply(std::string_view name, std::string_view action, const HttpError& failure);

  const RuleEngine* rules_;
  git::MintedTokens* tokens_;
  Services* services_;
  std::list<Repository> repositories_;
};

}  // namespace cordon::gateway
