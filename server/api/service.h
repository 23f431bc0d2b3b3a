#pragma once

#include "server/api/builds.h"
#include "server/api/volumes.h"
#include "server/base/signer.h"

namespace cordon::server {

// All that a request's handler can reach.
struct Service : Immovable {
  Service(const Executor& executor, const Instance& instance, const client::Environment& environment,
          const fs::path& state)
      : signer(state / "secret"),
        keys(state, environment),
        templates(instance, state),
        sandboxes(executor, instance, environment, state),
        volumes(sandboxes, state),
        builds(executor, sandboxes, templates, state) {}

  std::string EnvdToken(const std::string& sandbox) const { return signer.TokenFor("envd", sandbox); }
  std::string TrafficToken(const std::string& sandbox) const { return signer.TokenFor("traffic", sandbox); }

  Signer signer;
  Keys keys;
  Templates templates;
  Sandboxes sandboxes;
  Volumes volumes;
  Builds builds;
  std::string domain;  // With the port, unless that is the usual one.
  bool has_tls = false;
  std::map<std::pair<std::string, int>, uint64_t> answers;  // How many, by the key's id and the status.
};

}  // namespace cordon::server
