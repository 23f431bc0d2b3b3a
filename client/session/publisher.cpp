#include "client/session/publisher.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/http/dialer.h"
#include "common/http/limits.h"
#include "common/http/tunnel.h"

namespace cordon::client {
namespace {

constexpr long kMaxPublishedConnections = 256;

// Each connection holds a share of `closing`, which is also how they are counted.
Task<> Carry(Fd outside, Fd inside, std::shared_ptr<Signal> closing) {
  const Executor executor = co_await asio::this_coro::executor;
  const Stream client(executor, std::move(outside), limits::kIdle);
  const Stream server(executor, std::move(inside), limits::kIdle);
  auto tunnel = Tunnel(client, server);
  co_await Race(std::move(tunnel), closing->Wait());
}

Task<> AwaitAny(std::vector<pollfd>& fds) { co_await WhenReady(fds); }

// The owner of the socket at the other end of a loopback connection. Unset if that has been closed: the
// kernel then reports root.
std::optional<uid_t> PeerUser(int connection) {
  sockaddr_in ours{};
  sockaddr_in theirs{};
  socklen_t size = sizeof ours;
  getsockname(connection, reinterpret_cast<sockaddr*>(&ours), &size);
  getpeername(connection, reinterpret_cast<sockaddr*>(&theirs), &size);
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } query{{sizeof query, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
          {.sdiag_family = AF_INET,
           .sdiag_protocol = IPPROTO_TCP,
           .id = {theirs.sin_port,
                  ours.sin_port,
                  {theirs.sin_addr.s_addr},
                  {ours.sin_addr.s_addr},
                  0,
                  {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Fd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(*kernel, &query, sizeof query, 0) < 0 || recv(*kernel, &reply, sizeof reply, MSG_DONTWAIT) < 0 ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_inode == 0 ||
      reply.body.id.idiag_dport != ours.sin_port)
    return std::nullopt;
  return reply.body.idiag_uid;
}

}  // namespace

bool Publisher::Admits(int connection) {
  if (users_.empty()) return true;
  const auto user = PeerUser(connection);
  if (user && !users_.contains(*user) && !std::exchange(has_warned_, true)) {
    environment_->Notify(
        fmt::format("uid {} was refused at a published port; --publish-to-all lets other users in", *user));
  }
  return user && users_.contains(*user);
}

bool Publisher::Accept(const Executor& executor, const Listener& listener, SupervisorChannel& supervisor,
                       const std::shared_ptr<Signal>& closing) {
  Fd client(accept4(*listener.socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!client) return errno == EAGAIN;
  if (closing.use_count() > kMaxPublishedConnections || !Admits(*client)) return true;
  try {
    SendAtOnce(*client);
    auto [ours, theirs] = MakeSocketPair();
    Check(fcntl(*ours, F_SETFL, O_NONBLOCK), "unblock a socket");
    supervisor.Post(Splice{"", listener.inside}, {*theirs});
    Detach(executor, Carry(std::move(client), std::move(ours), closing));
    return true;
  } catch (const Error&) {
    return false;
  }
}

Publisher::Publisher(const Environment& environment, const Policy& policy) : environment_(&environment) {
  if (!policy.publish_to_all) users_ = {geteuid(), 0};
  if (const std::string sudoer = environment.Get("SUDO_UID");
      !users_.empty() && geteuid() == 0 && !sudoer.empty())
    users_.insert(static_cast<uid_t>(ParseCount(sudoer)));
  Add(policy.publish);
}

void Publisher::Add(const std::vector<PublishedPort>& ports) {
  std::list<Listener> opened;
  for (const auto& [outside, inside] : ports) {
    Fd listener(Check(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    const int on = 1;
    setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const sockaddr_in address{AF_INET, htons(outside), {htonl(INADDR_LOOPBACK)}};
    if (bind(*listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ||
        listen(*listener, 128) < 0) {
      Fail(Code::kPortInUse,
           "cannot publish on port {} ({}); choose another, as in --publish {}:{}, or give --no-publish",
           outside, std::strerror(errno), 10'000 + (outside % 10'000) + 1, inside);
    }
    opened.push_back({std::move(listener), inside});
  }
  listeners_.splice(listeners_.end(), opened);
  if (added_) added_->Notify();
}

Task<> Publisher::Serve(SupervisorChannel& supervisor) {
  const Executor executor = co_await asio::this_coro::executor;
  const auto closing = std::make_shared<Signal>(executor);
  Signal added(executor);
  added_ = &added;
  const OnExit close([&] {
    added_ = nullptr;
    closing->Notify();
  });
  while (listeners_.empty()) co_await added.Wait();
  while (true) {
    std::vector<pollfd> fds(1, {supervisor.unsent() > 0 ? supervisor.fd() : -1, POLLOUT, 0});
    for (const Listener& listener : listeners_) fds.push_back({*listener.socket, POLLIN, 0});
    co_await Race(AwaitAny(fds), added.Wait());
    supervisor.Flush();
    for (const Listener& listener : listeners_) {
      if (!Accept(executor, listener, supervisor, closing)) co_await Sleep(std::chrono::milliseconds(50));
    }
  }
}

}  // namespace cordon::client
