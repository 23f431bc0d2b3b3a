#pragma once

#include "client/host/environment.h"
#include "common/base/owned.h"
#include "common/protocol/channel.h"

namespace cordon::client {

// Mints installation tokens for the repositories that have a GitHub App, each for that repository alone and
// with the least permission that its policy needs. It revokes those that the gateway has not.
class TokenMint : Immovable {
 public:
  // `keys` is by the repository's index.
  TokenMint(const Environment& environment, const Policy& policy, const std::map<size_t, std::string>& keys,
            Route route, Channel& gateway);
  ~TokenMint();

  // Throws if any cannot be had.
  void MintAll();
  // Answers one message from the gateway. Returns false if it has gone.
  bool Serve();

 private:
  GitToken Mint(size_t repository);

  const Environment* environment_;
  const Policy* policy_;
  const std::map<size_t, std::string>* keys_;
  Route route_;
  Channel* gateway_;
  std::vector<GitToken> unrevoked_;
};

// A JWT with which the App asks for tokens. Throws if `key` is not an RSA key in PEM.
std::string SignAppJwt(std::string_view app, std::string_view key);

}  // namespace cordon::client
