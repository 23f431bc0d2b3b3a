#pragma once

#include "common/http/dialer.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway::git {

using ClientLink = Channel<SecretsFromGateway, SecretsToGateway>;

// The short-lived tokens that the CLI mints for GitHub Apps. The key that mints them never comes here.
class MintedTokens : Immovable {
 public:
  MintedTokens(const Executor& executor, ClientLink& client) : client_(&client), answered_(executor) {}

  // Takes what the CLI sends, until it goes.
  Task<> Listen();
  // Asks for a new one if the last is near its end. Throws with the CLI's reason if there is none.
  Task<std::string> Get(size_t repository);
  // Here as well as in the CLI, which may have been killed.
  Task<> RevokeAll(Dialer& dialer);

 private:
  struct Latest {
    GitToken token;
    Clock::time_point renew_at;
    Clock::time_point expires_at;
    bool asked = false;
  };

  bool Receive();

  ClientLink* client_;
  Signal answered_;
  std::map<size_t, Latest> latest_;
  std::vector<std::pair<GitToken, Clock::time_point>> unexpired_;
};

}  // namespace cordon::gateway::git
