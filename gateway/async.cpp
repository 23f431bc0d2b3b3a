#include "gateway/async.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/impl/src.hpp>  // Asio's own code, compiled once.
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace cordon::gateway {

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

Task<> Sleep(std::chrono::milliseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace cordon::gateway
