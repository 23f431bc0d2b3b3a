// What a gateway reports, for the run's record and its summary.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/base/describe.h"
#include "common/policy/usage.h"

namespace cordon {

// Something that the gateway would not do, or could not.
struct Refusal {
  std::string door;
  std::string subject;
  std::string reason;  // Names the deciding rule and what would allow it.
  uint64_t count = 1;
  std::map<std::string, std::string> needs;  // What a policy would have to name, such as a host and a port.
  std::string code;                          // A RefusalCode's name. Empty in the records of release 0.1.
};
CORDON_FORMAT(Refusal, ("event.refusal", 1), door, subject, reason, count, needs, code)

// A name that the gateway resolved, a connection that it made, a request that it judged, or one that it holds
// until the user grants it.
struct Access {
  std::string kind;  // name, connection, request, redirect, ask or repository.
  std::string host;
  uint16_t port = 0;
  std::string address;
  std::string method;
  std::string path;
  std::string rule;
};
CORDON_FORMAT(Access, ("event.access", 1), kind, host, port, address, method, path, rule)

struct LlmCall {
  std::string provider;
  std::string model;
  int status = 0;  // The provider's, or 0 if it gave none.
  Usage usage;
  double usd = 0;
  bool estimated = false;  // It ended before the provider said what it had used.
  bool unpriced = false;
  bool notional = false;  // A subscription pays for it, so `usd` is only what it would have cost.
  std::string dialect;
  uint64_t duration_ms = 0;  // From when it was sent.
};
CORDON_FORMAT(LlmCall, ("event.llm_call", 1), provider, model, status, usage, usd, estimated, unpriced,
              notional, dialect, duration_ms)

// A ref that a server has updated.
struct GitPush {
  std::string repository;
  std::string ref;
  std::string from;
  std::string to;
};
CORDON_FORMAT(GitPush, ("event.git_push", 1), repository, ref, from, to)

// The sum of a run's calls.
struct Spend {
  uint64_t calls = 0;
  uint64_t estimated_calls = 0;
  uint64_t unpriced_calls = 0;
  Usage usage;
  double usd = 0;
  double notional_usd = 0;  // The part of `usd` that subscriptions cover.
};
CORDON_FIELDS(Spend, calls, estimated_calls, unpriced_calls, usage, usd, notional_usd)

}  // namespace cordon
