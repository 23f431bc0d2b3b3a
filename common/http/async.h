#pragma once

#include <chrono>
#include <optional>
#include <utility>  // Asio 1.81 uses it without including it.

#include <boost/asio/awaitable.hpp>

namespace cordon {

namespace asio = boost::asio;

// Tasks share one thread. A task's reference parameters must outlive it, which they do when it is awaited
// in the expression that makes it.
//
// GCC 12 miscompiles a co_await in a condition, and a braced aggregate among its operands: name those first.
template <class T = void>
using Task = asio::awaitable<T>;
using Executor = asio::any_io_executor;

// Runs both until one ends, and cancels the other. Throws what the first to end threw.
Task<> Race(Task<> first, Task<> second);
// Lets a task run by itself. It reports its own failures, so what it throws is dropped.
void Detach(const Executor& executor, Task<> task);
Task<> Sleep(std::chrono::milliseconds time);
// Cancels the task at the limit, and then gives nothing.
template <class T>
Task<std::optional<T>> Within(std::chrono::milliseconds limit, Task<T> task) {
  std::optional<T> result;
  const auto store = [&]() -> Task<> { result.emplace(co_await std::move(task)); };
  co_await Race(store(), Sleep(limit));
  co_return result;
}
// Blocks this thread until the task ends, and throws what it threw.
void RunToEnd(Task<> task);

// Lets tasks wait until something may have changed.
class Signal {
 public:
  explicit Signal(const Executor& executor);

  Task<> Wait();
  void Notify() noexcept;

 private:
  struct Waiters;
  std::shared_ptr<Waiters> waiters_;
};

}  // namespace cordon
