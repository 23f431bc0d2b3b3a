#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cordon::client {

// Does `work` for each index, on several threads if there is enough of it. Throws the first failure.
inline void InParallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto take = [&] {
    try {
      for (size_t index = next++; index < count; index = next++) work(index);
    } catch (const std::exception&) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> helpers;
    const size_t threads = count < 64 ? 1 : std::min(std::thread::hardware_concurrency(), 8U);
    while (helpers.size() + 1 < threads) helpers.emplace_back(take);
    take();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cordon::client
