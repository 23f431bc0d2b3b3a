#pragma once

#include "gateway/core/caller.h"

namespace cordon::gateway::git {

// The short-lived tokens that the CLI mints for GitHub Apps. The key that mints them never comes here.
class MintedTokens : Immovable {
 public:
  MintedTokens(const Executor& executor, Caller& caller, const Route& route);

  // Asks for a new one if the last is near its end. Throws with the CLI's reason if there is none.
  Task<std::string> Get(size_t repository);
  // Here as well as in the CLI, which may have been killed.
  Task<> RevokeAll();

 private:
  struct Latest {
    GitToken token;
    Clock::time_point renew_at;
    Clock::time_point expires_at;
    bool asked = false;
  };

  // What the CLI has sent with a token, so that it can be revoked when the CLI is dead.
  class Provisions final : public Network {
   public:
    void Renew(const GitToken& token, std::vector<Fd> sockets);
    Task<std::vector<HostAddress>> LookUp(std::string host) override;
    Task<Fd> OpenSocket(bool ipv6) override;

   private:
    std::map<std::string, std::vector<HostAddress>> addresses_;
    std::vector<Fd> sockets_;
  };

  void Receive(const GitToken& token, std::vector<Fd> sockets);

  Caller* caller_;
  const Route* route_;
  std::map<std::string, Provisions> provisions_;  // By API.
  Signal answered_;
  std::map<size_t, Latest> latest_;
  std::vector<std::pair<GitToken, Clock::time_point>> unexpired_;
};

}  // namespace cordon::gateway::git
