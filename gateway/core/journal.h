#pragma once

#include <functional>

#include "common/http/message.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway {

using SupervisorLink = Channel<FromGateway, ToGateway>;
using Needs = std::map<std::string, std::string>;

// The policy does not allow it. `needs` is what a policy that did would name.
class Forbidden : public HttpError {
 public:
  explicit Forbidden(const std::string& reason, Needs needs = {})
      : HttpError(403, reason), needs_(std::move(needs)) {}
  const Needs& needs() const { return needs_; }

 private:
  Needs needs_;
};

// Tells the supervisor what the doors did.
class Journal {
 public:
  explicit Journal(std::function<void(const FromGateway&)> write) : write_(std::move(write)) {}

  void Write(const FromGateway& event) const { write_(event); }

  void Refused(std::string_view door, std::string_view subject, std::string_view reason,
               Needs needs = {}) const {
    // The agent chose some of these words, and so their length.
    for (auto& [key, value] : needs) value = value.substr(0, 1024);
    write_(Refusal{std::string(door), std::string(subject.substr(0, 300)), std::string(reason.substr(0, 900)),
                   1, std::move(needs)});
  }

 private:
  std::function<void(const FromGateway&)> write_;
};

}  // namespace cordon::gateway
