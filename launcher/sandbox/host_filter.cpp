#include "launcher/sandbox/host_filter.h"

#include <sys/socket.h>

#include <cerrno>

#include "common/sys/seccomp.h"

namespace cordon::launcher {
namespace {

// Systrap seals its stub's code with this. libseccomp 2.5.4 has no name for it.
constexpr int kMseal = 462;

}  // namespace

void LoadHostFilter(bool allows_setgid) {
  // An errno, not a kill: the Sentry passes some of the guest's calls on. With ENOSYS, runsc does without a
  // call as it would on an older kernel. That is how it does without clone3 and openat2, which must never be
  // listed here: a filter cannot read their flags or the mode of the file that they create.
  SeccompFilter filter(SCMP_ACT_ERRNO(ENOSYS));
  filter
      // Memory.
      .Allow("brk madvise membarrier memfd_create mincore mlock mmap mprotect mremap msync munlock munmap")
      // Threads, processes and signals. Systrap traces its own stubs.
      .Allow(
          "arch_prctl clone execve execveat exit exit_group futex getcpu getpgid getpid getppid gettid kill "
          "prctl")
      .Allow(
          "pidfd_open pidfd_send_signal ptrace restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn")
      .Allow("rt_sigtimedwait rt_tgsigqueueinfo sched_getaffinity sched_yield set_robust_list")
      .Allow("set_tid_address setpgid getpriority setpriority setsid sigaltstack tgkill tkill wait4 waitid")
      .Allow("getrandom getrlimit getrusage prlimit64 setrlimit sysinfo uname")
      .Allow("seccomp")
      // Time and waiting.
      .Allow("clock_getres clock_gettime clock_nanosleep gettimeofday nanosleep setitimer time")
      .Allow("timer_create timer_delete timer_settime")
      .Allow("epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 poll ppoll pselect6")
      // Descriptors and files.
      .Allow("close close_range dup dup2 dup3 fcntl flock ioctl lseek pipe2 tee")
      .Allow("read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 copy_file_range")
      .Allow("fallocate fdatasync fsync ftruncate sync_file_range utimensat fchown fchownat")
      .Allow(
          "access faccessat faccessat2 fstat fstatfs newfstatat statfs statx getdents64 readlink readlinkat")
      .Allow("fgetxattr flistxattr lgetxattr llistxattr")
      .Allow("chdir fchdir getcwd linkat mkdirat renameat renameat2 symlinkat umask unlinkat")
      // Sockets. The Sentry's only way to the network is a packet socket on the veth.
      .Allow(
          "accept accept4 bind connect getpeername getsockname getsockopt listen setsockopt shutdown "
          "socketpair")
      .Allow("recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto")
      // For booting. The Sentry and the gofer drop these before the guest runs.
      .Allow("capget capset chroot mount pivot_root setns umount2 unshare")
      .Allow(
          "getegid geteuid getgid getgroups getuid setgid setgroups setresgid setresuid setuid setregid "
          "setreuid")
      // An attribute can be a file capability, an access list, or an instruction to overlayfs.
      .Refuse("fsetxattr lsetxattr fremovexattr lremovexattr", EOPNOTSUPP)
      .Allow(kMseal);
  for (const int family : {AF_UNIX, AF_NETLINK, AF_PACKET, AF_INET}) {
    filter.Allow("socket", {ArgumentBits(0, 0xffffffff, family)});
  }

  // A guest's mode reaches the host's file whether or not the mount is nosuid.
  filter.AllowPlainModes(allows_setgid).Load();
}

}  // namespace cordon::launcher
