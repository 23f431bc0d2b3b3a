#pragma once

#include <poll.h>

#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/clock.h"

namespace cordon {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int operator*() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

Pipe MakePipe();
std::pair<Fd, Fd> MakeSocketPair();
Fd Duplicate(int fd);
std::vector<int> Borrow(const std::vector<Fd>& fds);

// The path through which a call that takes no descriptor reaches one.
std::string PathOf(int fd);

// Blocks the signals and returns a descriptor that reads them.
Fd CatchSignals(std::initializer_list<int> signals);

// poll(2) with a deadline. Returns whether any is ready.
bool Poll(std::span<pollfd> fds, Clock::time_point deadline);
// Waits for one of `fds` to be readable or closed, and returns the first that is. Negative ones are skipped.
std::optional<int> AwaitReadable(std::span<const int> fds, Clock::time_point deadline = kNever);
bool AwaitReadable(int fd, Clock::time_point deadline = kNever);
bool AwaitWritable(int fd, Clock::time_point deadline = kNever);

// Reads to the end, and fails past `limit` bytes. `what` names the source in errors.
std::string ReadAll(int fd, std::string_view what, size_t limit = std::numeric_limits<size_t>::max());
// The same from the start, for a file of the kernel's that is kept open.
std::string ReadAgain(int fd, std::string_view what);
void WriteAll(int fd, std::string_view bytes, std::string_view what);

}  // namespace cordon
