#include "common/http/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/base/owned.h"
#include "common/base/units.h"

namespace cordon {
namespace {

using Descriptor = asio::posix::stream_descriptor;
using Direction = Descriptor::wait_type;

// The outcome of one try: some bytes, or the readiness to wait for.
struct Attempt {
  size_t bytes = 0;
  std::optional<Direction> blocked;
};

Attempt Plain(ssize_t result, Direction direction) {
  if (result >= 0) return {static_cast<size_t>(result)};
  if (errno != EAGAIN) Fail(Code::kConnectionFailed, "{}", std::strerror(errno));
  return {0, direction};
}

template <class Call>
Attempt Secure(SSL* session, Call call) {
  ERR_clear_error();
  size_t bytes = 0;
  switch (SSL_get_error(session, call(&bytes))) {
    case SSL_ERROR_NONE:
    case SSL_ERROR_ZERO_RETURN:
      return {bytes};
    case SSL_ERROR_WANT_READ:
      return {0, Descriptor::wait_read};
    case SSL_ERROR_WANT_WRITE:
      return {0, Descriptor::wait_write};
    default:
      throw Error(Code::kConnectionFailed, TlsFailure(session));
  }
}

bool Polls(int fd, short events) {
  pollfd watched{fd, events, 0};
  return poll(&watched, 1, 0) != 0;
}

}  // namespace

class Stream::Socket : public std::enable_shared_from_this<Socket> {
 public:
  Socket(const Executor& executor, Fd socket)
      : descriptor_(executor, socket.Release()), watchdog_(executor) {}

  int fd() { return descriptor_.native_handle(); }
  SSL* tls() const { return tls_.get(); }

  void UseTls(TlsSession session) {
    tls_ = std::move(session);
    SSL_set_fd(tls(), fd());
    SSL_set_mode(tls(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    SSL_set_read_ahead(tls(), 1);
  }

  void SetIdleLimit(std::chrono::milliseconds limit) {
    idle_limit_ = limit;
    Watch(Clock::now() + limit);
  }

  Attempt TryRead(std::span<char> buffer) {
    if (!tls()) return Plain(recv(fd(), buffer.data(), buffer.size(), 0), Descriptor::wait_read);
    return Secure(tls(),
                  [&](size_t* size) { return SSL_read_ex(tls(), buffer.data(), buffer.size(), size); });
  }

  Attempt TryWrite(std::string_view bytes) {
    if (!tls()) return Plain(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), Descriptor::wait_write);
    return Secure(tls(), [&](size_t* size) { return SSL_write_ex(tls(), bytes.data(), bytes.size(), size); });
  }

  std::function<bool(size_t)> write_limiter;

  // Notes progress. Returns true now and then, so that a stream which never blocks still lets others run.
  bool Progressed() {
    last_progress_ = Clock::now();
    return ++streak_ % 64 == 0;
  }

  template <class Token = asio::use_awaitable_t<>>
  Task<> AwaitForever(Direction direction, Token token = {}) {
    return descriptor_.async_wait(direction, token);
  }

  Task<> Await(Direction direction) {
    if (waiters_++ == 0) last_progress_ = Clock::now();
    const OnExit done([this] { --waiters_; });
    streak_ = 0;
    if (!expired_) co_await AwaitForever(direction);
    if (expired_) Fail(Code::kConnectionFailed, "nothing moved for {}", FormatDuration(idle_limit_.count()));
  }

 private:
  // The timer is moved only when it fires, which keeps it off the path of every read and write.
  void Watch(Clock::time_point until) {
    watchdog_.expires_at(until);
    watchdog_.async_wait([weak = weak_from_this()](boost::system::error_code cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->CheckIdle();
    });
  }

  void CheckIdle() {
    const auto deadline = (waiters_ > 0 ? last_progress_ : Clock::now()) + idle_limit_;
    expired_ = deadline <= Clock::now();
    if (expired_) {
      shutdown(fd(), SHUT_RDWR);  // Wakes the waiters.
    } else {
      Watch(deadline);
    }
  }

  Descriptor descriptor_;
  TlsSession tls_;
  asio::steady_timer watchdog_;
  std::chrono::milliseconds idle_limit_{};
  Clock::time_point last_progress_;
  int waiters_ = 0;
  unsigned streak_ = 0;
  bool expired_ = false;
};

Stream::Stream(const Executor& executor, Fd socket, std::chrono::milliseconds idle_limit)
    : socket_(std::make_shared<Socket>(executor, std::move(socket))) {
  SetIdleLimit(idle_limit);
}

int Stream::fd() const { return socket_->fd(); }
void Stream::SetIdleLimit(std::chrono::milliseconds limit) { socket_->SetIdleLimit(limit); }

Task<> Stream::AwaitConnected() {
  co_await socket_->Await(Descriptor::wait_write);
  int error = 0;
  socklen_t size = sizeof error;
  Check(getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size), "read a socket's error");
  if (error != 0) Fail(Code::kConnectionFailed, "{}", std::strerror(error));
}

Task<> Stream::StartTls(TlsSession session) {
  socket_->UseTls(std::move(session));
  SSL* tls = socket_->tls();
  while (const auto blocked = Secure(tls, [&](size_t*) { return SSL_do_handshake(tls); }).blocked) {
    co_await socket_->Await(*blocked);
  }
  if (SSL_is_init_finished(tls) == 0)
    Fail(Code::kConnectionFailed, "the connection closed during the TLS handshake");
}

bool Stream::SpeaksHttp2() const {
  const uint8_t* chosen = nullptr;
  unsigned size = 0;
  if (socket_->tls()) SSL_get0_alpn_selected(socket_->tls(), &chosen, &size);
  return std::string_view(reinterpret_cast<const char*>(chosen), size) == "h2";
}

Task<size_t> Stream::ReadSome(std::span<char> buffer) {
  Attempt attempt = socket_->TryRead(buffer);
  while (attempt.blocked) {
    co_await socket_->Await(*attempt.blocked);
    attempt = socket_->TryRead(buffer);
  }
  socket_->Progressed();
  co_return attempt.bytes;
}

std::string Stream::Peek(size_t most) const {
  std::string bytes(most, '\0');
  bytes.resize(std::max<ssize_t>(recv(fd(), bytes.data(), most, MSG_PEEK), 0));
  return bytes;
}

void Stream::EndWriting() {
  if (socket_->tls()) SSL_shutdown(socket_->tls());
  shutdown(fd(), SHUT_WR);
}

void Stream::SetWriteLimiter(std::function<bool(size_t)> write_limiter) {
  socket_->write_limiter = std::move(write_limiter);
}

Task<> Stream::Write(std::string_view bytes) {
  if (socket_->write_limiter && !bytes.empty() && !socket_->write_limiter(bytes.size()))
    shutdown(fd(), SHUT_RDWR);
  while (!bytes.empty()) {
    const Attempt attempt = socket_->TryWrite(bytes);
    bytes.remove_prefix(attempt.bytes);
    if (attempt.blocked) {
      co_await socket_->Await(*attempt.blocked);
    } else if (attempt.bytes == 0) {
      Fail(Code::kConnectionFailed, "the connection is closed");
    } else if (socket_->Progressed()) {
      co_await asio::post(co_await asio::this_coro::executor, asio::use_awaitable);
    }
  }
}

Task<> Stream::AwaitReadable() { return socket_->AwaitForever(Descriptor::wait_read); }

Task<bool> Stream::AwaitHangUp() {
  boost::system::error_code cancelled;
  co_await socket_->AwaitForever(Descriptor::wait_read, asio::redirect_error(asio::use_awaitable, cancelled));
  if (cancelled) co_return false;
  // Unread bytes keep the socket readable, so from here on it can only be polled.
  while (!HasHungUp()) co_await Sleep(std::chrono::milliseconds(200));
  co_return true;
}

bool Stream::HasHungUp() const { return Polls(fd(), POLLRDHUP); }

bool Stream::IsQuiet() const { return !Polls(fd(), POLLIN | POLLRDHUP); }

void Stream::Abort() const {
  const linger at_once{1, 0};
  setsockopt(fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace cordon
