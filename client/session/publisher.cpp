#include "client/session/publisher.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "common/http/dialer.h"
#include "common/http/limits.h"
#include "common/http/tunnel.h"

namespace cordon::client {
namespace {

using SpliceFunction = std::function<void(uint16_t, int)>;

constexpr size_t kMaxPublishedConnections = 256;

Task<> CarryIn(Stream outside, Stream inside, std::shared_ptr<void> /*counted*/) {
  co_await Tunnel(std::move(outside), std::move(inside));
}

Task<> AcceptPublished(Stream listener, uint16_t port, const SpliceFunction& splice) {
  const Executor executor = co_await asio::this_coro::executor;
  for (const auto counter = std::make_shared<int>();;) {
    co_await listener.AwaitReadable();
    Fd client(accept4(listener.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client || std::cmp_greater(counter.use_count(), kMaxPublishedConnections)) continue;
    SendAtOnce(*client);
    auto [ours, theirs] = MakeSocketPair();
    Check(fcntl(*ours, F_SETFL, O_NONBLOCK), "unblock a socket");
    splice(port, *theirs);
    Detach(executor, CarryIn(Stream(executor, std::move(client), limits::kIdle),
                             Stream(executor, std::move(ours), limits::kIdle), counter));
  }
}

Task<> Publish(std::vector<std::pair<Fd, uint16_t>>& listeners, Fd stop, const SpliceFunction& splice) {
  const Executor executor = co_await asio::this_coro::executor;
  for (auto& [listener, port] : listeners)
    Detach(executor, AcceptPublished(Stream(executor, std::move(listener), limits::kIdle), port, splice));
  Stream stopping(executor, std::move(stop), limits::kIdle);
  co_await stopping.AwaitReadable();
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
      Fail("cannot publish on port {} ({}); choose another, as in --publish {}:{}", outside,
           std::strerror(errno), 10'000 + (outside % 10'000) + 1, inside);
    }
    listeners_.emplace_back(std::move(listener), inside);
  }
}

void Publisher::Start(std::function<void(uint16_t, int)> splice) {
  if (listeners_.empty()) return;
  thread_ = std::jthread([this, splice = std::move(splice)] {
    BestEffort([&] { RunToEnd(Publish(listeners_, std::move(stop_.read), splice)); });
  });
}

}  // namespace cordon::client
