#pragma once

#include <list>

#include "gateway/git/lfs.h"
#include "gateway/git/push_gate.h"

namespace cordon::gateway {

// Git's smart HTTP protocol and LFS, for the policy's repositories, at /git/HOST/PATH.
class GitDoor final : public Door {
 public:
  GitDoor(const GatewaySetup& setup, const GatewaySecrets& secrets, git::MintedTokens& tokens,
          Services& services);

  Task<> Serve(Exchange& exchange, std::string_view path) override;
  Task<> Close() override { return tokens_->RevokeAll(services_->dialer); }

 private:
  struct Repository {
    git::Remote remote;
    git::PushGate gate;
    git::Lfs lfs;

    Repository(git::Remote opened, Services& services, const std::string& gateway_url);
  };

  Repository& Find(std::string_view name);
  Task<> Route(Exchange& exchange, std::string_view name, std::string_view action);
  Task<> Advertise(Exchange& exchange, git::Remote& remote);
  Task<> Forward(Exchange& exchange, git::Remote& remote, std::string_view suffix);

  std::string token_;
  git::MintedTokens* tokens_;
  Services* services_;
  std::list<Repository> repositories_;
};

}  // namespace cordon::gateway
