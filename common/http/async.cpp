#include "common/http/async.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/base/error.h"

namespace cordon {

Task<> Race(Task<> first, Task<> second) {
  const auto executor = co_await asio::this_coro::executor;
  auto both =
      asio::experimental::make_parallel_group(asio::co_spawn(executor, std::move(first), asio::deferred),
                                              asio::co_spawn(executor, std::move(second), asio::deferred));
  const auto [order, first_error, second_error] =
      co_await std::move(both).async_wait(asio::experimental::wait_for_one(), asio::use_awaitable);
  if (const auto& error = order[0] == 0 ? first_error : second_error) std::rethrow_exception(error);
}

void Detach(const Executor& executor, Task<> task) {
  asio::co_spawn(executor, std::move(task), asio::detached);
}

void RunToEnd(Task<> task) {
  asio::io_context loop(1);
  std::exception_ptr failure;
  asio::co_spawn(loop, std::move(task), [&](const std::exception_ptr& error) {
    failure = error;
    loop.stop();
  });
  loop.run();
  if (failure) std::rethrow_exception(failure);
}

// A timer that never fires: cancelling it wakes all who wait.
struct Signal::Waiters : asio::steady_timer {
  explicit Waiters(const Executor& executor) : asio::steady_timer(executor, time_point::max()) {}
};

Signal::Signal(const Executor& executor) : waiters_(std::make_shared<Waiters>(executor)) {}

Task<> Signal::Wait() {
  boost::system::error_code woken;
  co_await waiters_->async_wait(asio::redirect_error(asio::use_awaitable, woken));
}

void Signal::Notify() noexcept {
  BestEffort([this] { waiters_->cancel(); });
}

Task<> Sleep(std::chrono::milliseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace cordon
