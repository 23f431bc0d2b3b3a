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
  using Refusals = std::map<std::string, RefusalCause>;  // By ref.
  class Outcome;

  bool WasCreatedByRun(const RefUpdate& update) const;
  // Why the update is refused whatever its commits are. Unset if it is not.
  std::optional<RefusalCause> CheckUpdate(const Push& push, const RefUpdate& update) const;
  bool NeedsProof(const RefUpdate& update) const;
  Task<Refusals> CheckUpdates(Exchange& exchange, const Push& push, std::string& body);
  Task<Refusals> AskAuthorizer(const Push& push);
  Refusals SpendGrants(const Push& push);
  Task<> Reject(Exchange& exchange, const Push& push, const Refusals& refusals);
  void RecordOutcome(const Push& push, std::string_view reply);

  Remote* remote_;
  Services* services_;
  // The refs that this run created, and the commit that it last pushed to each. A ref that someone else has
  // moved since no longer counts as the run's.
  std::map<std::string, ObjectId> created_;
};

}  // namespace cordon::gateway::git
