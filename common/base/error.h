#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace cordon {

// A failure that a person will read. The message names the step, the cause and, where there is one, the mend.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

// Returns a system call's result, or throws "<step>: <errno's text>".
template <class Result, class... Args>
Result Check(Result result, fmt::format_string<Args...> step, Args&&... args) {
  if (result >= 0) return result;
  const int cause = errno;
  Fail("{}: {}", fmt::format(step, std::forward<Args>(args)...), std::strerror(cause));
}

// For destructors and clean-up, where one failed step must not stop the next.
template <class Step>
void BestEffort(const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cordon: %s\n", error.what());
  }
}

}  // namespace cordon
