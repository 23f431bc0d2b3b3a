// What a task needs in order to wait without stalling the other tasks on its loop.
#pragma once

#include <poll.h>

#include <csignal>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "common/base/owned.h"
#include "common/http/async.h"
#include "common/sys/fd.h"

namespace cordon::client {

// poll(2) for a task. Returns false at the deadline, or if the task is cancelled. Unlike Asio's own waits, it
// leaves the descriptors' flags alone, as they may be shared with the caller's shell.
Task<bool> WhenReady(std::span<pollfd> fds, Clock::time_point deadline = kNever);
Task<bool> WhenReadable(int fd, Clock::time_point deadline = kNever);

// Runs both to their ends. If one throws, the other is cancelled.
Task<> Both(Task<> first, Task<> second);

enum class IfCancelled : uint8_t {
  kWait,     // The task goes on waiting for the work.
  kAbandon,  // The work is left to finish alone, so it must own all that it uses.
};

// Runs blocking work on a thread of its own, which takes no signals. Throws what the work throws.
Task<> RunOffLoop(std::function<void()> work, IfCancelled if_cancelled = IfCancelled::kWait);

// The same, for work that has a result.
template <class Work, class Result = std::invoke_result_t<Work>>
Task<Result> OffLoop(Work work) {
  std::optional<Result> result;
  co_await RunOffLoop([&] { result.emplace(work()); });
  co_return std::move(*result);
}

// Blocks the calling thread on a task, for a program that has no loop.
template <class Result>
Result ResultOf(Task<Result> task) {
  std::optional<Result> result;
  const auto store = [&]() -> Task<> { result.emplace(co_await std::move(task)); };
  RunToEnd(store());
  return std::move(*result);
}

// Takes bytes, and returns once they are delivered, which is how a slow reader slows the writer.
using Sink = std::function<Task<>(std::string_view)>;

// Writes to any kind of descriptor, blocking or not. The descriptor must outlive the sink.
Sink SinkTo(int fd);
// Whether a write failed only because nobody reads any more.
bool IsBrokenPipe(const std::exception& error);

// While it exists, the threads that this one starts take no signals, which belong to the program.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked();
  ~SignalsBlocked();

 private:
  sigset_t previous_{};
};

}  // namespace cordon::client
