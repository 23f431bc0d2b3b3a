#include "client/host/async_io.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#include <future>
#include <thread>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/protocol/replies.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

using Descriptor = asio::posix::stream_descriptor;

// One descriptor that is readable when any of `fds` is ready.
Fd EpollOf(std::span<const pollfd> fds) {
  Fd all(Check(epoll_create1(EPOLL_CLOEXEC), "wait for descriptors"));
  for (const pollfd& watched : fds) {
    epoll_event event{.events = static_cast<uint32_t>(watched.events)};
    if (watched.fd >= 0) Check(epoll_ctl(*all, EPOLL_CTL_ADD, watched.fd, &event), "wait for a descriptor");
  }
  return all;
}

// Returns what is left if the descriptor cannot be written without blocking, as a terminal cannot.
Task<std::string_view> WriteWithoutBlocking(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const iovec piece{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t size = pwritev2(fd, &piece, 1, -1, RWF_NOWAIT);
    if (size < 0 && errno != EAGAIN) break;
    bytes.remove_prefix(std::max<ssize_t>(size, 0));
    pollfd room{fd, POLLOUT, 0};
    if (!bytes.empty()) co_await WhenReady({&room, 1});
  }
  co_return bytes;
}

Task<> WriteAnywhere(int fd, bool is_file, std::string_view bytes) {
  constexpr std::string_view kWhat = "the command's output";
  if (is_file) {  // A file waits for no reader.
    WriteAll(fd, bytes, kWhat);
    co_return;
  }
  const std::string_view rest = co_await WriteWithoutBlocking(fd, bytes);
  if (rest.empty()) co_return;
  std::function<void()> write = [own = std::make_shared<Fd>(Duplicate(fd)), text = std::string(rest), kWhat] {
    WriteAll(**own, text, kWhat);
  };
  co_await RunOffLoop(std::move(write), IfCancelled::kAbandon);
}

}  // namespace

Task<bool> WhenReady(std::span<pollfd> fds, Clock::time_point deadline) {
  const Executor executor = co_await asio::this_coro::executor;
  if (Poll(fds, Clock::now())) {
    co_await asio::post(executor, asio::use_awaitable);  // A busy descriptor must not starve other tasks.
    co_return true;
  }
  while (Clock::now() < deadline) {
    const auto all = std::make_shared<Descriptor>(executor, EpollOf(fds).Release());
    asio::steady_timer timer(executor, deadline);
    if (deadline != kNever) {
      timer.async_wait([weak = std::weak_ptr(all)](boost::system::error_code /*cancelled*/) {
        if (const auto waiting = weak.lock()) waiting->cancel();
      });
    }
    boost::system::error_code cancelled;
    co_await all->async_wait(Descriptor::wait_read, asio::redirect_error(asio::use_awaitable, cancelled));
    if (Poll(fds, Clock::now())) co_return true;
    if (cancelled) break;
  }
  co_return false;
}

Task<bool> WhenReadable(int fd, Clock::time_point deadline) {
  pollfd watched{fd, POLLIN, 0};
  co_return co_await WhenReady({&watched, 1}, deadline);
}

Task<> Both(Task<> first, Task<> second) {
  const Executor executor = co_await asio::this_coro::executor;
  auto both =
      asio::experimental::make_parallel_group(asio::co_spawn(executor, std::move(first), asio::deferred),
                                              asio::co_spawn(executor, std::move(second), asio::deferred));
  const auto [order, first_error, second_error] =
      co_await std::move(both).async_wait(asio::experimental::wait_for_one_error(), asio::use_awaitable);
  for (const size_t index : order) {
    if (const auto& error = index == 0 ? first_error : second_error) std::rethrow_exception(error);
  }
}

Task<> RunOffLoop(std::function<void()> work, IfCancelled if_cancelled) {
  Pipe done = MakePipe();
  Descriptor finished(co_await asio::this_coro::executor, done.read.Release());
  std::packaged_task<void()> task(std::move(work));
  std::future<void> outcome = task.get_future();
  std::jthread thread;
  {
    const SignalsBlocked blocked;
    thread = std::jthread([task = std::move(task), end = std::move(done.write)]() mutable { task(); });
  }
  if (if_cancelled == IfCancelled::kAbandon) {
    thread.detach();
    co_await finished.async_wait(Descriptor::wait_read, asio::use_awaitable);
  } else {
    auto uncancellable = asio::bind_cancellation_slot(asio::cancellation_slot(), asio::use_awaitable);
    co_await finished.async_wait(Descriptor::wait_read, uncancellable);
  }
  outcome.get();
}

Sink SinkTo(int fd) {
  const mode_t mode = StatusOf(fd).st_mode;
  return std::bind_front(WriteAnywhere, fd, S_ISREG(mode) || S_ISBLK(mode));
}

bool IsBrokenPipe(const std::exception& error) { return Failure::Of(error).facts["errno"] == "EPIPE"; }

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

}  // namespace cordon::client
