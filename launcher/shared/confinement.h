#pragma once

#include <fcntl.h>

#include <cerrno>

#include "common/sys/seccomp.h"

namespace cordon::launcher {

// The filter that the supervisor and the inspector add to: memory, time, and a channel to root. Any other
// call fails with ENOSYS, so that the C library falls back from a newer one.
inline SeccompFilter BasicFilter() {
  SeccompFilter filter(SCMP_ACT_ERRNO(ENOSYS));
  filter.Allow("brk mmap mremap munmap madvise futex")
      .Allow("clock_gettime exit exit_group restart_syscall rt_sigprocmask rt_sigreturn")
      .Allow("ppoll read write lseek close recvmsg sendmsg fstat newfstatat getdents64 fdatasync")
      .Allow("fcntl", {ArgumentBits(1, 0xffffffff, F_DUPFD_CLOEXEC)});
  return filter;
}

}  // namespace cordon::launcher
