#include "gateway/confinement.h"

#include <linux/landlock.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "common/base/error.h"
#include "common/sys/files.h"
#include "common/sys/landlock.h"
#include "common/sys/seccomp.h"

namespace cordon::gateway {
namespace {

// Allows reading only the files that OpenSSL needs, and no writing.
void RestrictReading() {
  constexpr uint64_t kRead = LANDLOCK_ACCESS_FS_READ_FILE;
  RestrictFiles({{"/etc", kRead}, {"/usr", kRead}, {"/lib", kRead}});
}

void RestrictSystemCalls() {
  constexpr uint64_t kInt = 0xffffffff;
  SeccompFilter(SCMP_ACT_ERRNO(EPERM))
      .Allow("brk mmap mprotect mremap munmap madvise")
      .Allow("clock_gettime clock_nanosleep gettimeofday getpid gettid getrandom sysinfo uname")
      .Allow("getuid geteuid getgid getegid")
      .Allow("exit exit_group restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn")
      // The event loop.
      .Allow(
          "epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 timerfd_create timerfd_settime poll ppoll")
      .Allow("read readv write writev close fcntl pipe2 splice")
      .Allow("ioctl", {ArgumentBits(1, kInt, FIONBIO)})
      .Allow("ioctl", {ArgumentBits(1, kInt, FIONREAD)})
      // Connections. It cannot make a socket that leads anywhere: the client and the netplane give it those.
      .Allow("socketpair", {ArgumentBits(1, 0xf, SOCK_STREAM)})  // A datagram pair could be reconnected.
      .Allow("accept4 connect getpeername getsockname getsockopt setsockopt shutdown")
      .Allow("recvfrom recvmsg sendto sendmsg")
      // OpenSSL takes locks, and reads its configuration and the trust store.
      .Allow("futex sched_getaffinity openat fstat newfstatat lseek pread64")
      .Load();
}

}  // namespace

void Confine() {
  Check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  RestrictReading();
  RestrictSystemCalls();
}

}  // namespace cordon::gateway
