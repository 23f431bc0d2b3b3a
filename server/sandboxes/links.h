#pragma once

#include <list>
#include <memory>

#include "common/base/json.h"
#include "common/host/instance.h"
#include "common/http/connection.h"

namespace cordon::server {

// A connection to a port on a sandbox's loopback. If nothing listens there, it closes at once.
struct Link {
  std::string run;
  Fd keep_awake;  // Keeps the run from being parked.
  std::unique_ptr<HttpConnection> http;
  Clock::time_point idle_since;
};

// Opens links, and keeps those to envd for a moment, as one call is mostly followed by another.
class Links {
 public:
  explicit Links(Instance instance) : instance_(std::move(instance)) {}

  // Throws kNotFound if the run is not live.
  Task<Link> Open(std::string run, uint16_t port);
  // Takes one to envd, between two requests.
  void Keep(Link link);
  void CloseIdle();
  void CloseAllTo(const std::string& run);

  // A call of the server's own, which waits for an envd that is still starting. Throws ApiError if it
  // refuses.
  Task<json::value> AskEnvd(std::string run, std::string method, std::string path, std::string body = "");

 private:
  Instance instance_;
  std::list<Link> idle_;
};

}  // namespace cordon::server
