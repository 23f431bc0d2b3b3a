#include "init/confinement.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/policy/guest.h"
#include "common/sys/landlock.h"
#include "common/sys/privileges.h"
#include "common/sys/seccomp.h"

namespace cordon::init {
namespace {

bool HasOwnKernel(GuestConfinement confinement) {
  return confinement == GuestConfinement::kNamespaces || confinement == GuestConfinement::kRoot;
}

// The init alone keeps CAP_SYS_ADMIN, with which it reads the overlay's marks.
void LimitRoot() {
  Capabilities kept;
  for (const auto& [number, name] : guest::kRootsCapabilities) kept.push_back(number);
  LimitBoundingSet(kept);
  kept.push_back(CAP_SYS_ADMIN);
  SetCapabilities(kept);
}

void FilterForGvisor() {
  SeccompFilter(SCMP_ACT_ALLOW)
      // In a user namespace of its own, the agent would have every capability, and more of the Sentry to
      // attack.
      .Refuse("clone unshare", EPERM, {ArgumentBits(0, CLONE_NEWUSER, CLONE_NEWUSER)})
      .Refuse("clone3", ENOSYS)
      // gVisor answers EBADF for a link, and `ls -l` would complain about every one.
      .Refuse("lgetxattr", EOPNOTSUPP)
      .Load();
}

void FilterForSharedKernel(bool allows_setgid) {
  // ENOSYS, so that programs fall back from what they may not use, as on an older kernel.
  SeccompFilter filter(SCMP_ACT_ERRNO(ENOSYS));
  filter.AllowPlainModes(allows_setgid)
      .Allow(
          "brk madvise membarrier memfd_create mincore mlock mlock2 mmap mprotect mremap msync munlock "
          "munmap pkey_alloc pkey_free pkey_mprotect")
      .Allow(
          "arch_prctl capget execve execveat exit exit_group fork vfork futex getcpu getpgid getpgrp getpid "
          "getppid getsid gettid setpgid setsid")
      .Allow(
          "getegid geteuid getgid getgroups getresgid getresuid getuid setgid setregid setresgid setresuid "
          "setreuid setuid")
      .Allow(
          "get_robust_list set_robust_list set_tid_address rseq prctl seccomp wait4 waitid kill tgkill tkill "
          "pidfd_open pidfd_send_signal")
      .Allow(
          "pause restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn "
          "rt_sigsuspend rt_sigtimedwait sigaltstack signalfd4")
      .Allow(
          "getpriority setpriority sched_get_priority_max sched_get_priority_min sched_getaffinity "
          "sched_getparam sched_getscheduler sched_setaffinity sched_yield")
      .Allow("getrandom getrlimit getrusage prlimit64 setrlimit sysinfo times uname")
      .Allow(
          "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time")
      .Allow(
          "timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create "
          "timerfd_gettime timerfd_settime")
      .Allow(
          "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd eventfd2 poll ppoll pselect6 "
          "select")
      .Allow("inotify_add_watch inotify_init inotify_init1 inotify_rm_watch")
      .Allow(
          "close close_range dup dup2 dup3 fcntl flock ioctl lseek pipe pipe2 sendfile splice tee "
          "copy_file_range")
      .Allow("read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 fadvise64 readahead")
      .Allow(
          "fallocate fdatasync fsync ftruncate truncate sync_file_range utime utimes utimensat chown fchown "
          "fchownat lchown")
      .Allow(
          "access faccessat faccessat2 stat lstat fstat newfstatat statx statfs fstatfs getdents getdents64 "
          "readlink readlinkat")
      .Allow("getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr")
      .Refuse("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", EOPNOTSUPP)
      .Allow(
          "chdir fchdir getcwd link linkat mkdir mkdirat rename renameat renameat2 rmdir symlink symlinkat "
          "umask unlink unlinkat")
      .Allow(
          "accept accept4 bind connect getpeername getsockname getsockopt listen setsockopt shutdown "
          "socketpair")
      .Allow("recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto")
      .Allow("semctl semget semop semtimedop shmat shmctl shmdt shmget")
      .Allow("clone", {ArgumentBits(0, CLONE_NEWUSER, 0)})
      .Allow("socket", {ArgumentBits(0, 0xffffffff, AF_NETLINK), ArgumentBits(2, 0xffffffff, 0)})
      .Refuse("unshare ptrace mount chroot", EPERM);
  for (const int family : {AF_UNIX, AF_INET, AF_INET6})
    filter.Allow("socket", {ArgumentBits(0, 0xffffffff, family)});
  filter.Load();
}

}  // namespace

void BecomeAgent(GuestConfinement confinement) {
  if (confinement == GuestConfinement::kRoot) {
    LimitRoot();
    FilterForGvisor();
    return;
  }
  std::ignore = fchown(STDIN_FILENO, guest::kId, guest::kId);  // The terminal.
  Check(prctl(PR_SET_KEEPCAPS, 1), "keep the capabilities");
  Check(setresgid(guest::kId, guest::kId, guest::kId), "take the agent's gid");
  Check(setresuid(guest::kId, guest::kId, guest::kId), "take the agent's uid");
  SetCapabilities({CAP_SYS_ADMIN, CAP_SETPCAP});
  LimitBoundingSet({});
  if (confinement == GuestConfinement::kNamespaces) FilterForGvisor();
}

void BindFolders(const std::vector<Placement>& placements, GuestConfinement confinement) {
  // With a kernel of its own, the guest sees each folder as one mount, whatever covers the host puts in it.
  const int flags = MS_BIND | (HasOwnKernel(confinement) ? 0 : MS_REC);
  for (const auto& [source, target] : placements) {
    if (mount(source.c_str(), target.c_str(), nullptr, flags, nullptr) == 0) continue;
    // The target is below a scratch folder, so its mount point is ours to make.
    const bool is_folder = fs::is_directory(source);
    fs::create_directories(is_folder ? fs::path(target) : fs::path(target).parent_path());
    if (!is_folder) WriteFile(target, "");
    Check(mount(source.c_str(), target.c_str(), nullptr, flags, nullptr), "mount {}", target);
  }
}

void DropPrivileges(GuestConfinement confinement) {
  const bool is_root = confinement == GuestConfinement::kRoot;
  const auto cover = [](const char* path) {
    Check(mount("none", path, "tmpfs", MS_RDONLY, "mode=755"), "cover {}", path);
  };
  if (!is_root) Check(umount2(guest::kSharedMounts, MNT_DETACH), "unmount {}", guest::kSharedMounts);
  // gVisor shows what the host has mounted there through the root's own file system too.
  for (const char* path : {guest::kOwnMounts, guest::kSharedMounts}) cover(path);
  if (is_root) cover(guest::kSystemLayer);
  // Newer gVisor has a file here whose read waits for a checkpoint, so a search of /proc would hang.
  if (fs::exists("/proc/gvisor")) cover("/proc/gvisor");
  if (confinement == GuestConfinement::kNamespaces)
    Check(mount(nullptr, "/", nullptr, MS_REMOUNT | MS_RDONLY, nullptr), "make the root read-only");
  if (!is_root) SetCapabilities({});
  if (!HasOwnKernel(confinement)) Confine(confinement);
  // The agent has our uid, and must not reach our channel.
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
}

void Confine(GuestConfinement confinement) {
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  if (HasOwnKernel(confinement)) {
    FilterForGvisor();
    return;
  }
  std::vector<std::pair<fs::path, uint64_t>> rights = {
      {"/", LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR}};
  for (const char* folder : {guest::kWork, guest::kHome, guest::kGitDir, "/tmp", "/var/tmp", "/dev"})
    rights.emplace_back(folder, kEveryFileRight);
  for (const MountEntry& mount : ListMounts()) {
    // The writable mounts and the caches.
    if (!IsWithin(mount.path, "/proc") && fs::is_directory(mount.path) &&
        access(mount.path.c_str(), W_OK) == 0)
      rights.emplace_back(mount.path, kEveryFileRight);
  }
  RestrictFiles(rights);
  FilterForSharedKernel(confinement == GuestConfinement::kFullWithSetgid);
}

}  // namespace cordon::init
