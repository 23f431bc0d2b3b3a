#include "launcher/sandbox/host_folder.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/sys/process.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

// A user namespace that serves only as a table of ids.
Fd IdTable(const std::string& uids, const std::string& gids) {
  Pipe lifeline = MakePipe();
  const Process holder = Process::Fork(CLONE_NEWUSER, [&] {
    lifeline.write = {};
    AwaitReadable(*lifeline.read);
  });
  const fs::path proc = fmt::format("/proc/{}", holder.pid());
  WriteSetting(proc / "uid_map", uids);
  WriteSetting(proc / "gid_map", gids);
  return Open(proc / "ns/user", O_RDONLY);
}

std::string Entry(uid_t on_disk, uid_t in_run) { return fmt::format("{} {} 1\n", on_disk, in_run); }

}  // namespace

Fd MountForRun(const Offer& offer, int opened, std::string_view what, Writes writes) {
  const Caller& caller = *offer.caller;
  const RunIds& ids = offer.ids;
  const struct stat status = StatusOf(opened);
  if (!S_ISDIR(status.st_mode) && !(S_ISREG(status.st_mode) && writes == Writes::kRefused)) {
    Fail("{} is not a folder{}", what, writes == Writes::kRefused ? " or a regular file" : "");
  }

  // The Sentry creates a file as itself and then hands it over, so its own ids must have a place too.
  const std::string sentry = Entry(ids.sentry, ids.sentry);
  const std::string uids = sentry + Entry(caller.IsRoot() ? status.st_uid : caller.uid, ids.agent);
  const bool is_member = caller.IsRoot() || std::ranges::count(caller.groups, status.st_gid) > 0;
  // New files get the group that they would get outside.
  const bool inherits_group = caller.IsRoot() || (is_member && (status.st_mode & S_ISGID) != 0);
  const gid_t first_group = inherits_group ? status.st_gid : caller.gid;
  const gid_t second_group = is_member && !inherits_group ? status.st_gid : caller.gid;
  std::string gids = sentry + Entry(first_group, ids.agent);
  if (second_group != first_group) gids += Entry(second_group, ids.shared_group);

  Fd mount;  // One can be copied only from within its namespace.
  InMountNamespace(offer.mount_namespace, [&] { mount = CloneMount(opened, what); });
  const uint64_t attributes = kInert | (writes == Writes::kRefused ? MOUNT_ATTR_RDONLY : 0);
  if (const int error = TryRestrictMount(*mount, attributes, *IdTable(uids, gids))) {
    Fail(
        "cannot share {} ({}): it, or something mounted below it, is on a file system without idmapped "
        "mounts; "
        "move it to ext4, XFS or Btrfs",
        what, std::strerror(error));
  }
  return mount;
}

}  // namespace cordon::launcher
