// Unix sockets. Nothing here waits for the other end.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <span>
#include <vector>

#include "common/sys/files.h"

namespace cordon {

inline constexpr size_t kMaxFds = 192;  // With one message.

// For this user alone, or for a group's members as well.
Fd Listen(const fs::path& path, std::optional<gid_t> group = std::nullopt, int type = SOCK_STREAM);
// Both leave errno set and return no descriptor on failure.
Fd Connect(const fs::path& path, int type = SOCK_STREAM);
// The same for a name in the abstract namespace. It has no mode, so each end must check the other.
Fd ListenAbstract(std::string_view name);
Fd ConnectAbstract(std::string_view name);
Fd Accept(int listener);
ucred PeerCredentials(int socket);

// One sendmsg, and one recvmsg that appends the descriptors which came with the bytes.
ssize_t SendWithFds(int socket, std::span<char> bytes, std::span<const int> fds);
ssize_t ReceiveWithFds(int socket, std::span<char> buffer, std::vector<Fd>& fds);

}  // namespace cordon
