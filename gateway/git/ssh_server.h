#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "common/base/json.h"
#include "gateway/core/services.h"

namespace cordon::gateway::git {

// A repository that is reached with the caller's own ssh. It is made to look like a smart HTTP server, so a
// push passes the same gate either way.
class SshServer : Immovable {
 public:
  SshServer(size_t repository, Destination destination, Services& services)
      : repository_(repository), destination_(std::move(destination)), services_(&services) {}

  // For one request of smart HTTP. Throws with what ssh said, if the service does not start.
  Task<std::unique_ptr<Upstream>> Connect(GitService service, bool version_2, bool wants_refs);
  // The server's answer to git-lfs-authenticate: where its LFS API is, and the headers for it.
  Task<json::value> AuthenticateLfs(GitService service);
  bool has_worked() const { return has_worked_; }

 private:
  class Session;
  class SshUpstream;

  Task<std::shared_ptr<Session>> Start(GitService service, bool version_2);
  void KeepForNextRequest(std::shared_ptr<Session> session);
  Task<> ExpireSpares();

  size_t repository_;
  Destination destination_;
  Services* services_;
  bool has_worked_ = false;
  // A fetch or a push is several requests, and a login takes a second, or a touch of a key.
  std::deque<std::shared_ptr<Session>> spare_;
};

}  // namespace cordon::gateway::git
