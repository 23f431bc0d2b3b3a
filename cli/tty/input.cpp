#include "cli/tty/input.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/sys/files.h"

namespace cordon::cli {
namespace {

using Buffer = std::array<char, 64 * kKiB>;

// Feeds stdin to the sandbox without using up more of it than the command reads, so that a loop such as
// `ls | while read name; do cordon run …; done` works as it does with any other command.
class Feeder {
 public:
  Feeder(Pipe pipe, int stop) : pipe_(std::move(pipe)), stop_(stop) {
    Check(fcntl(*pipe_.write, F_SETFL, O_NONBLOCK), "unblock a pipe");
  }

  void Run() {
    if (S_ISFIFO(StatusOf(STDIN_FILENO).st_mode) && !LendPages()) return;
    const size_t unsent = Copy();
    pipe_.write = {};
    AwaitReadable(stop_);
    // Has no effect unless it is a file.
    lseek(STDIN_FILENO, -static_cast<off_t>(unsent + Unread()), SEEK_CUR);
  }

 private:
  bool Await(int fd, short event) const {
    std::array fds = {pollfd{stop_, POLLIN, 0}, pollfd{fd, event, 0}};
    TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), -1));
    return fds[0].revents == 0;
  }

  size_t Unread() const {
    int bytes = 0;
    ioctl(*pipe_.read, FIONREAD, &bytes);
    return bytes;
  }

  // A pipe cannot be rewound, so each page is lent with tee() and taken from stdin only once it has been
  // read. That is slow, so it returns true when the command has shown that it wants the lot.
  bool LendPages() {
    const int usual_size = fcntl(*pipe_.write, F_GETPIPE_SZ);
    fcntl(*pipe_.write, F_SETPIPE_SZ, 1);  // One page, so that writable means empty.
    for (size_t total = 0; total < kMiB;) {
      if (!Await(STDIN_FILENO, POLLIN)) return false;
      const ssize_t lent = tee(STDIN_FILENO, *pipe_.write, buffer_.size(), SPLICE_F_NONBLOCK);
      if (lent < 0 && errno == EAGAIN) continue;
      if (lent <= 0) return false;
      const bool going_on = Await(*pipe_.write, POLLOUT);
      total += Check(read(STDIN_FILENO, buffer_.data(), lent - Unread()), "read stdin");
      if (!going_on) return false;
    }
    fcntl(*pipe_.write, F_SETPIPE_SZ, usual_size);
    return true;
  }

  // Returns how much it had read and not yet written.
  size_t Copy() {
    while (Await(STDIN_FILENO, POLLIN)) {
      const ssize_t size = read(STDIN_FILENO, buffer_.data(), buffer_.size());
      if (size < 0 && errno == EAGAIN) continue;
      if (size <= 0) break;
      for (std::string_view rest(buffer_.data(), size); !rest.empty();) {
        if (!Await(*pipe_.write, POLLOUT)) return rest.size();
        rest.remove_prefix(std::max<ssize_t>(write(*pipe_.write, rest.data(), rest.size()), 0));
      }
    }
    return 0;
  }

  Pipe pipe_;
  int stop_;
  Buffer buffer_;  // Not zeroed, so that it costs no memory until it is used.
};

}  // namespace

PipedInput::PipedInput(Pipe pipe)
    : thread_([stop = *stop_.read](Pipe own) { BestEffort([&] { Feeder(std::move(own), stop).Run(); }); },
              std::move(pipe)) {}

}  // namespace cordon::cli
