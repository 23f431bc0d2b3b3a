#include "launcher/host/caller.h"

#include <sys/socket.h>

#include "common/base/error.h"
#include "common/host/daemon.h"

namespace cordon::launcher {

Caller Caller::Of(int socket) {
  const ucred peer = PeerCredentials(socket);
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // Fails, and says how much room it needs.
  std::vector<gid_t> groups(size / sizeof(gid_t));
  Check(getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size), "read the caller's groups");
  return {peer.uid, peer.gid, std::move(groups)};
}

}  // namespace cordon::launcher
