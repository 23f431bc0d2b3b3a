#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/policy/refusal.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway {

using SupervisorLink = Channel<FromGateway, ToGateway>;

// Reports the doors' events to the supervisor, which records them.
class Journal {
 public:
  explicit Journal(std::function<void(const FromGateway&)> write) : write_(std::move(write)) {}

  void Write(const FromGateway& event) const { write_(event); }

  void Refused(std::string_view door, std::string_view subject, RefusalCause cause) const {
    // The agent chooses parts of these strings, so their length is capped.
    for (auto& [key, value] : cause.needs) value = value.substr(0, 1024);
    write_(Refusal{std::string(door), std::string(subject.substr(0, 300)), cause.reason.substr(0, 900), 1,
                   std::move(cause.needs), NameOf(cause.code)});
  }

 private:
  std::function<void(const FromGateway&)> write_;
};

}  // namespace cordon::gateway
