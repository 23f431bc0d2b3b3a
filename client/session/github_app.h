#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "common/base/owned.h"
#include "common/protocol/gateway.h"

namespace cordon::client {

class RunPlan;

// Mints installation tokens for the repositories that have a GitHub App, each for that repository alone and
// with the least permission that its policy needs.
class TokenMint : Immovable {
 public:
  TokenMint(const Executor& executor, const RunPlan& plan, SecretsChannel& gateway);

  // Throws if any cannot be had.
  Task<> MintAll();
  // Mints the tokens that Renew asks for, until it is cancelled.
  Task<> Serve();
  void Renew(size_t repository);
  void NoteRevoked(const GitToken& revoked);
  // After the run: revokes the tokens that the gateway has not. Returns a line for each that still works.
  Task<std::vector<std::string>> RevokeRest();

 private:
  Task<GitToken> Mint(size_t repository);

  const RunPlan* plan_;
  SecretsChannel* gateway_;
  std::vector<GitToken> unrevoked_;
  std::set<size_t> wanted_;
  Signal asked_;
};

// A JWT with which the App asks for tokens. Throws if `key` is not an RSA key in PEM.
std::string SignAppJwt(std::string_view app, std::string_view key);

}  // namespace cordon::client
