#pragma once

#include <functional>

#include "common/messages.h"

namespace cordon::gateway {

// Tells the launcher what the doors did.
class Journal {
 public:
  explicit Journal(std::function<void(const Message&)> write) : write_(std::move(write)) {}

  void Write(const Message& event) const { write_(event); }

  void Refused(std::string_view door, std::string_view subject, std::string_view reason) const {
    // The agent chose some of these words, and so their length.
    write_(
        Refusal{std::string(door), std::string(subject.substr(0, 200)), std::string(reason.substr(0, 600))});
  }

 private:
  std::function<void(const Message&)> write_;
};

}  // namespace cordon::gateway
