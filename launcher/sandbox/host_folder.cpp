#include "launcher/sandbox/host_folder.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "launcher/host/mounts.h"
#include "launcher/host/user_namespace.h"

namespace cordon::launcher {

namespace {

Fd MapIds(const Sharer& sharer, const struct stat& status) {
  const Caller& caller = *sharer.caller;
  const RunIds& ids = sharer.ids;
  // The Sentry creates a file as itself and then hands it over, so its own ids must have a place too.
  const std::string sentry = IdMapping(ids.sentry, ids.sentry);
  const std::string uids = sentry + IdMapping(caller.IsRoot() ? status.st_uid : caller.uid, ids.agent);
  const bool is_member = caller.IsRoot() || std::ranges::count(caller.groups, status.st_gid) > 0;
  // New files get the group that they would get outside.
  const bool inherits_group = caller.IsRoot() || (is_member && (status.st_mode & S_ISGID) != 0);
  const gid_t first_group = inherits_group ? status.st_gid : caller.gid;
  const gid_t second_group = is_member && !inherits_group ? status.st_gid : caller.gid;
  std::string gids = sentry + IdMapping(first_group, ids.agent);
  if (second_group != first_group) gids += IdMapping(second_group, ids.shared_group);

  return MakeUserNamespace(uids, gids);
}

Fd MountWithIds(const Sharer& sharer, int opened, std::string_view what, Writes writes, int id_map) {
  Fd mount;  // One can be copied only from within its namespace.
  InMountNamespace(sharer.mount_namespace, [&] { mount = CloneMount(opened, what); });
  const uint64_t attributes = kInert | (writes == Writes::kRefused ? MOUNT_ATTR_RDONLY : 0);
  if (const int error = TryRestrictMount(*mount, attributes, id_map)) {
    throw Error(Code::kUnshareableFolder,
                fmt::format("cannot share {} ({}): it, or something mounted below it, is on a file system "
                            "without idmapped mounts",
                            what, std::strerror(error)),
                {{"why", "idmap"}});
  }
  return mount;
}

}  // namespace

Fd MountForRun(const Sharer& sharer, int opened, std::string_view what, Writes writes) {
  const struct stat status = StatusOf(opened);
  if (!S_ISDIR(status.st_mode) && !(S_ISREG(status.st_mode) && writes == Writes::kRefused))
    Fail("{} is not a folder{}", what, writes == Writes::kRefused ? " or a regular file" : "");
  // With no map, the run can read there only what every user can.
  const bool is_unmapped = writes == Writes::kRefused && IsOnRemoteFileSystem(opened);
  return MountWithIds(sharer, opened, what, writes, *(is_unmapped ? Fd() : MapIds(sharer, status)));
}

Fd MountForRuntime(const Sharer& sharer, int folder, Writes writes) {
  const Caller& caller = *sharer.caller;
  if (const struct stat status = StatusOf(folder); !S_ISDIR(status.st_mode) || status.st_uid != caller.uid)
    Fail(Code::kPermissionDenied, "the place of a saved sandbox is not a folder of yours");
  const uid_t runtime = sharer.ids.runtime;
  return MountWithIds(sharer, folder, "Cordon's state folder", writes,
                      *MakeUserNamespace(IdMapping(caller.uid, runtime), IdMapping(caller.gid, runtime)));
}

std::vector<Fd> MountLayersForRun(const Sharer& sharer, const std::vector<int>& layers) {
  std::vector<Fd> mounts;
  const Fd id_map = layers.empty() ? Fd() : MapIds(sharer, StatusOf(layers.front()));
  for (const int layer : layers) {
    const struct stat status = StatusOf(layer);
    if (!S_ISDIR(status.st_mode) || status.st_uid != sharer.caller->uid)
      Fail(Code::kPermissionDenied, "a layer of the base is not a folder of yours");
    mounts.push_back(MountWithIds(sharer, layer, "Cordon's state folder", Writes::kRefused, *id_map));
  }
  return mounts;
}

}  // namespace cordon::launcher
