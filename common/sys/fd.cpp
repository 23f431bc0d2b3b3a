#include "common/sys/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <vector>

#include "common/base/error.h"

namespace cordon {
bool Poll(std::span<pollfd> fds, Clock::time_point deadline) {
  while (true) {
    const auto left = std::max(deadline - Clock::now(), Clock::duration::zero());
    const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
    const timespec timeout{seconds.count(), (left - seconds).count()};
    const int ready = ppoll(fds.data(), fds.size(), deadline == kNever ? nullptr : &timeout, nullptr);
    if (ready >= 0 || errno != EINTR) return Check(ready, "poll") > 0;
  }
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

Pipe MakePipe() {
  std::array<int, 2> ends{};
  Check(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::pair<Fd, Fd> MakeSocketPair() {
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd Duplicate(int fd) { return Fd(Check(fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor")); }

std::vector<int> Borrow(const std::vector<Fd>& fds) {
  std::vector<int> numbers;
  numbers.reserve(fds.size());
  for (const Fd& fd : fds) numbers.push_back(*fd);
  return numbers;
}

std::string PathOf(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

Fd CatchSignals(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  Check(sigprocmask(SIG_BLOCK, &set, nullptr), "block signals");
  return Fd(Check(signalfd(-1, &set, SFD_CLOEXEC), "open a signalfd"));
}

std::optional<int> AwaitReadable(std::span<const int> fds, Clock::time_point deadline) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  if (!Poll(watched, deadline)) return std::nullopt;
  return std::ranges::find_if(watched, &pollfd::revents)->fd;
}

bool AwaitReadable(int fd, Clock::time_point deadline) {
  pollfd watched{fd, POLLIN, 0};
  return Poll({&watched, 1}, deadline);
}

bool AwaitWritable(int fd, Clock::time_point deadline) {
  pollfd watched{fd, POLLOUT, 0};
  return Poll({&watched, 1}, deadline);
}

std::string ReadAll(int fd, std::string_view what, size_t limit) {
  std::string all;
  std::array<char, 16384> buffer{};
  while (const auto size =
             Check(TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size())), "read {}", what)) {
    all.append(buffer.data(), size);
    if (all.size() > limit) Fail("{} is larger than the limit of {} KiB", what, limit / 1024);
  }
  return all;
}

std::string ReadAgain(int fd, std::string_view what) {
  Check(lseek(fd, 0, SEEK_SET), "rewind {}", what);
  return ReadAll(fd, what);
}

void WriteAll(int fd, std::string_view bytes, std::string_view what) {
  while (!bytes.empty()) {
    const auto size = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (size < 0 && errno == EAGAIN) {
      AwaitWritable(fd);
    } else {
      bytes.remove_prefix(Check(size, "write {}", what));
    }
  }
}

}  // namespace cordon
