#pragma once

#include "server/api/builds.h"
#include "server/api/volumes.h"
#include "server/base/signer.h"

namespace cordon::server {

// All that a request's handler can reach.
struct Service : Immovable {
  Service(const Executor& executor, const Instance& instance, const client::Environment& environment,
          const fs::path& state, const std::optional<ClusterOptions>& node)
      : signer(state / "secret"),
        keys(state, environment),
        cluster(node ? std::make_unique<Cluster>(executor, instance, environment, *node, state, signer, keys,
                                                 std::bind_front(&Service::CountInto, this))
                     : nullptr),
        templates(executor, instance, state, cluster.get()),
        sandboxes(executor, instance, environment, state, cluster.get()),
        volumes(sandboxes, state),
        builds(executor, sandboxes, templates, state, cluster.get()) {}

  void CountInto(NodeState& node) const {
    sandboxes.CountInto(node);
    for (const auto& [id, build] : builds.all()) {
      node.holds[id] = build->result.key_id;
      ++node.keys[build->result.key_id].builds;
    }
  }

  std::string EnvdToken(const std::string& sandbox) const { return signer.TokenFor("envd", sandbox); }
  std::string TrafficToken(const std::string& sandbox) const { return signer.TokenFor("traffic", sandbox); }

  Signer signer;
  Keys keys;
  std::unique_ptr<Cluster> cluster;  // Null for a server that stands alone.
  Templates templates;
  Sandboxes sandboxes;
  Volumes volumes;
  Builds builds;
  std::string domain;  // With the port, unless that is the usual one.
  bool has_tls = false;
  std::map<std::pair<std::string, int>, uint64_t> answers;  // How many, by the key's id and the status.
};

}  // namespace cordon::server
