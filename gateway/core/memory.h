#pragma once

#include "common/http/async.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {

// Limits the bytes that all doors together buffer. Take() waits until there is room.
class Memory {
 public:
  class Lease {
   public:
    Lease() = default;
    Lease(Memory& memory, size_t bytes) : memory_(&memory), bytes_(bytes) { memory.held_ += bytes; }
    Lease(Lease&& other) noexcept : memory_(other.memory_), bytes_(std::exchange(other.bytes_, 0)) {}
    Lease& operator=(Lease other) noexcept {
      std::swap(memory_, other.memory_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Lease() { ShrinkTo(0); }

    void ShrinkTo(size_t bytes) {
      if (bytes >= bytes_) return;
      memory_->held_ -= std::exchange(bytes_, bytes) - bytes;
      memory_->freed_.Notify();
    }

   private:
    Memory* memory_ = nullptr;
    size_t bytes_ = 0;
  };

  explicit Memory(const Executor& executor) : freed_(executor) {}

  Task<Lease> Take(size_t bytes) {
    while (held_ + bytes > limits::kHeldBytes) co_await freed_.Wait();
    co_return Lease(*this, bytes);
  }

 private:
  size_t held_ = 0;
  Signal freed_;
};

}  // namespace cordon::gateway
