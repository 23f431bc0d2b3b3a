#include "client/session/publisher.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>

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

// Returns false if the connection has to wait or is lost, as descriptors have run out or the supervisor lags.
bool AcceptPublished(const Executor& executor, int listener, uint16_t port, SupervisorChannel& supervisor,
                     const std::shared_ptr<Signal>& closing) {
  Fd client(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!client) return errno == EAGAIN;
  if (closing.use_count() > kMaxPublishedConnections) return true;
  try {
    SendAtOnce(*client);
    auto [ours, theirs] = MakeSocketPair();
    Check(fcntl(*ours, F_SETFL, O_NONBLOCK), "unblock a socket");
    supervisor.Post(Splice{"", port}, {*theirs});
    Detach(executor, Carry(std::move(client), std::move(ours), closing));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Publisher::Publisher(const std::vector<PublishedPort>& ports) {
  for (const auto& [outside, inside] : ports) {
    Fd listener(Check(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    const int on = 1;
    setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const sockaddr_in address{AF_INET, htons(outside), {htonl(INADDR_LOOPBACK)}};
    if (bind(*listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ||
        listen(*listener, 128) < 0) {
      Fail(Code::kPortInUse, "cannot publish on port {} ({}); choose another, as in --publish {}:{}", outside,
           std::strerror(errno), 10'000 + (outside % 10'000) + 1, inside);
    }
    listeners_.push_back({std::move(listener), inside});
  }
}

Task<> Publisher::Serve(SupervisorChannel& supervisor) {
  const Executor executor = co_await asio::this_coro::executor;
  const auto closing = std::make_shared<Signal>(executor);
  const OnExit close([&] { closing->Notify(); });
  while (true) {
    std::vector<pollfd> fds(1, {supervisor.unsent() > 0 ? supervisor.fd() : -1, POLLOUT, 0});
    for (const Listener& listener : listeners_) fds.push_back({*listener.socket, POLLIN, 0});
    co_await WhenReady(fds);
    supervisor.Flush();
    for (const Listener& listener : listeners_) {
      if (!AcceptPublished(executor, *listener.socket, listener.inside, supervisor, closing))
        co_await Sleep(std::chrono::milliseconds(50));
    }
  }
}

}  // namespace cordon::client
