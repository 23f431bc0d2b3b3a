#include "common/sys/unix_socket.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/base/error.h"

namespace cordon {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

// Goes through the folder's descriptor, because sun_path is shorter than paths can be.
int AtAddress(int (*call)(int, const sockaddr*, socklen_t), int socket, const fs::path& path) {
  const Fd folder(open(path.parent_path().c_str(), O_PATH | O_CLOEXEC));
  if (!folder) return -1;
  sockaddr_un address{.sun_family = AF_UNIX};
  (PathOf(*folder) / path.filename()).native().copy(address.sun_path, sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

Fd UnixSocket(int type) {
  return Fd(Check(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
}

Fd AtAbstractAddress(int (*call)(int, const sockaddr*, socklen_t), std::string_view name) {
  Fd socket = UnixSocket(SOCK_STREAM);
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(*socket, reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(size)) == 0
             ? std::move(socket)
             : Fd();
}

}  // namespace

Fd ListenAbstract(std::string_view name) {
  Fd socket = AtAbstractAddress(bind, name);
  return socket && listen(*socket, SOMAXCONN) == 0 ? std::move(socket) : Fd();
}

Fd ConnectAbstract(std::string_view name) { return AtAbstractAddress(connect, name); }

Fd Listen(const fs::path& path, std::optional<gid_t> group, int type) {
  Fd socket = UnixSocket(type);
  fs::remove(path);
  Check(AtAddress(bind, *socket, path), "bind {}", path.native());
  Check(chown(path.c_str(), -1, group.value_or(-1)), "set the group of {}", path.native());
  Check(chmod(path.c_str(), group ? 0660 : 0600), "set the mode of {}", path.native());
  Check(listen(*socket, SOMAXCONN), "listen on {}", path.native());
  return socket;
}

Fd Connect(const fs::path& path, int type) {
  Fd socket = UnixSocket(type);
  return AtAddress(connect, *socket, path) == 0 ? std::move(socket) : Fd();
}

Fd Accept(int listener) { return Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)); }

ucred PeerCredentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  Check(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify the caller");
  return peer;
}

ssize_t SendWithFds(int socket, std::span<char> bytes, std::span<const int> fds) {
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(fds.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t ReceiveWithFds(int socket, std::span<char> buffer, std::vector<Fd>& fds) {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const ssize_t size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0) return size;
  for (cmsghdr* item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item)) {
    if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(item) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return size;
}

}  // namespace cordon
