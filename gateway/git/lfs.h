#pragma once

#include <deque>

#include "common/base/json.h"
#include "gateway/core/services.h"
#include "gateway/git/remote.h"

namespace cordon::gateway::git {

// Git LFS for one repository. The server answers a batch with links and credentials, often for other hosts.
// Those stay here, and the agent gets a numbered link below the repository for each.
class Lfs {
 public:
  Lfs(Remote& remote, Services& services) : remote_(&remote), services_(&services) {}

  Task<> ServeBatch(Exchange& exchange);
  Task<> ServeTransfer(Exchange& exchange, std::string_view number);

 private:
  struct Transfer {
    std::string action;  // download, upload or verify.
    Link link;
    Headers headers;
    json::value object;
  };

  json::value RewriteObject(const json::value& object);
  Task<Outbound> BuildRequest(const Transfer& transfer);

  Remote* remote_;
  Services* services_;
  std::deque<Transfer> transfers_;
  uint64_t first_number_ = 0;
};

}  // namespace cordon::gateway::git
