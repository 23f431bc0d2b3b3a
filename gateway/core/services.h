#pragma once

#include "gateway/core/authorizer.h"
#include "gateway/core/caller.h"
#include "gateway/core/dial_guard.h"
#include "gateway/core/journal.h"
#include "gateway/core/memory.h"
#include "gateway/core/push_grants.h"
#include "gateway/core/sent_secrets.h"
#include "gateway/core/upstreams.h"

namespace cordon::gateway {

// What every door uses.
struct Services : Immovable {
  Services(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets, Journal events,
           SupervisorLink& supervisor, ClientLink& client)
      : journal(std::move(events)),
        caller(executor, client),
        guard(setup, journal, supervisor),
        dialer(secrets.route, caller, &guard),
        upstreams(executor, dialer),
        authorizer(setup, secrets, caller),
        memory(executor) {}

  Journal journal;
  Caller caller;
  DialGuard guard;
  Dialer dialer;
  Upstreams upstreams;
  Authorizer authorizer;
  Memory memory;
  PushGrants push_grants;
  std::map<std::string, int> granted_features;  // How many grants allow each.
  SentSecrets sent_secrets;
};

}  // namespace cordon::gateway
