// What Sandboxes holds while it changes or starts a sandbox.
#pragma once

#include "server/sandboxes/sandboxes.h"

namespace cordon::server {

// One change to a sandbox at a time.
class Sandboxes::Turn {
 public:
  Turn(SandboxPtr sandbox, Signal& changed) : sandbox_(std::move(sandbox)), changed_(&changed) {
    sandbox_->is_changing = true;
  }
  Turn(Turn&&) = default;
  Turn& operator=(Turn&&) = delete;
  ~Turn() {
    if (!sandbox_) return;
    sandbox_->is_changing = false;
    changed_->Notify();
  }

 private:
  SandboxPtr sandbox_;
  Signal* changed_;
};

// A place among a key's live sandboxes, held while one starts.
class Sandboxes::Admission {
 public:
  explicit Admission(uint64_t& count) : count_(&count) { ++count; }
  Admission(Admission&& other) noexcept : count_(std::exchange(other.count_, nullptr)) {}
  Admission& operator=(Admission&&) = delete;
  ~Admission() { End(); }

  // Once the sandbox counts as running.
  void End() {
    if (count_) --*std::exchange(count_, nullptr);
  }

 private:
  uint64_t* count_;
};

}  // namespace cordon::server
