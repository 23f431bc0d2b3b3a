#pragma once

#include "common/base/error.h"

namespace cordon::server {

// A request that is refused, with the HTTP status to answer it with. Its message is for the tenant.
class ApiError : public Error {
 public:
  // The facts are more fields of the answer.
  ApiError(int status, const std::string& message, Facts facts = {})
      : Error(Code::kRefused, message, std::move(facts)), status_(status) {}
  // Any other failure may name the host's files, so a tenant is told only of those that are theirs to mend.
  static ApiError Of(const std::exception& thrown);

  int status() const { return status_; }

 private:
  int status_;
};

// Whether the host had no room for a sandbox, which another might have.
inline bool IsLackOfRoom(Code code) { return code == Code::kCeilingReached || code == Code::kPoolExhausted; }

template <class... Args>
[[noreturn]] void Refuse(int status, fmt::format_string<Args...> message, Args&&... args) {
  throw ApiError(status, fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] inline void RefuseAsMoving() { Refuse(503, "the sandbox is moving to another node; try again"); }

}  // namespace cordon::server
