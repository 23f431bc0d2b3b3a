#include "launcher/sandbox/runtime.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <functional>

#include "common/base/units.h"
#include "common/sys/process.h"
#include "launcher/sandbox/host_filter.h"
#include "tests/unit/support.h"

namespace cordon::launcher {
namespace {

TEST(PathCache, FitsBothTheDescriptorsAndTheMemory) {
  EXPECT_EQ(PathsToCache(4096 * kMiB, 1024), 16);
  EXPECT_EQ(PathsToCache(4096 * kMiB, 1 << 20), 16'384);
  EXPECT_EQ(PathsToCache(64 * kMiB, 1 << 20), 1000);
}

// The errno of a call, or 0, in a child process that has the host filter.
int FilteredErrno(const std::function<long()>& call) {
  return Process::Fork(0,
                       [&] {
                         LoadHostFilter(false);
                         _exit(call() < 0 ? errno : 0);
                       })
      .Wait();
}

// A guest's calls do not reach the host as they are, so only this shows what the Sentry itself may do.
TEST(HostFilter, LeavesNoWayToMakeAPrivilegedFile) {
  constexpr int kCreate = O_TMPFILE | O_WRONLY;
  constexpr long kFchmodat2 = 452;
  const auto create = [](mode_t mode) { return open("/tmp", kCreate, mode); };
  EXPECT_EQ(FilteredErrno([&] { return fchmod(create(0644), 0755); }), 0);
  for (const mode_t mode : {04755, 02755}) {
    const open_how how{.flags = kCreate, .mode = mode};
    EXPECT_EQ(FilteredErrno([&] { return create(mode); }), EPERM);
    EXPECT_EQ(FilteredErrno([&] { return fchmod(create(0644), mode); }), EPERM);
    EXPECT_EQ(FilteredErrno([&] { return syscall(SYS_openat2, AT_FDCWD, "/tmp", &how, sizeof how); }),
              ENOSYS);
    EXPECT_EQ(FilteredErrno([&] { return syscall(kFchmodat2, create(0644), "", mode, AT_EMPTY_PATH); }),
              ENOSYS);
  }
  EXPECT_EQ(FilteredErrno([&] { return fsetxattr(create(0644), "security.capability", "", 0, 0); }),
            EOPNOTSUPP);
}

}  // namespace
}  // namespace cordon::launcher
