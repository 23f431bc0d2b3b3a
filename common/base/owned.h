#pragma once

#include <memory>

namespace cordon {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

// An object of a C library, with the function that frees it.
template <class T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

// A base for objects that stand for something in the kernel, or that others point into.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

// Runs a step when the scope ends, however it ends.
template <class Step>
class OnExit : Immovable {
 public:
  explicit OnExit(Step step) : step_(std::move(step)) {}
  ~OnExit() { step_(); }

 private:
  Step step_;
};

}  // namespace cordon
