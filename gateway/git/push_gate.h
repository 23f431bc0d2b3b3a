#pragma once

#include "gateway/core/services.h"
#include "gateway/git/pack.h"
#include "gateway/git/remote.h"

namespace cordon::gateway::git {

// Decides the pushes to one repository. Nothing of a push reaches the server until all of it is approved.
class PushGate {
 public:
  PushGate(Remote& remote, Services& services) : remote_(&remote), services_(&services) {}

  Task<> Serve(Exchange& exchange);

 private:
  using Reasons = std::map<std::string, std::string>;  // By ref.
  class Outcome;

  bool IsOurs(const RefUpdate& update) const;
  // Why the update is refused whatever its commits are. Empty if it is not.
  std::string Objection(const Push& push, const RefUpdate& update) const;
  bool NeedsProof(const RefUpdate& update) const;
  Task<Reasons> Judge(Exchange& exchange, const Push& push, std::string& body);
  Task<> Reject(Exchange& exchange, const Push& push, const Reasons& reasons);
  void Remember(const Push& push, std::string_view reply);

  Remote* remote_;
  Services* services_;
  // The refs that this run created, and where it last put them. Once someone else moves one, it is theirs
  // too.
  std::map<std::string, ObjectId> created_;
};

}  // namespace cordon::gateway::git
