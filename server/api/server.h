#pragma once

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "common/host/instance.h"

namespace cordon::server {

struct ServerOptions {
  fs::path state;
  std::string listen = "127.0.0.1:4980";
  std::string domain = "localhost";
  std::string certificate;  // Both are files, or neither is given.
  std::string private_key;
  // With a folder that other servers share, this one is a node of their cluster. They reach it at
  // `node_listen`.
  fs::path shared;
  std::string node_listen;
  // When it is readable, the node is drained. `on_drained` must then end the process.
  int drain_signal = -1;
  std::function<void()> on_drained;
  // Told the server's own URL, once it listens.
  std::function<void(const std::string&)> on_ready;
};

// Serves E2B's API, Cordon's own and MCP, until it is cancelled. Its log goes to the environment's notices.
Task<> Serve(Instance instance, const client::Environment& environment, ServerOptions options);

}  // namespace cordon::server
