#include "launcher/oci_spec.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "common/error.h"
#include "common/guest.h"

namespace cordon::launcher {
namespace {

using boost::json::array;
using boost::json::object;

object Rlimit(const char* type, uint64_t limit) { return {{"type", type}, {"hard", limit}, {"soft", limit}}; }

object IdMapping(uid_t inside, uid_t host) {
  return {{"containerID", inside}, {"hostID", host}, {"size", 1}};
}

object MountEntry(std::string_view type, std::string_view source, std::string_view target, array options) {
  options.insert(options.end(), {"nosuid", "nodev"});
  return {{"type", type}, {"source", source}, {"destination", target}, {"options", std::move(options)}};
}

object ProcessSection(const Bundle& bundle, const Limits& limits) {
  const array none;
  return {
      {"args", array{guest::kInit}},
      {"env", none},
      {"cwd", "/"},
      {"terminal", bundle.terminal},
      {"user", {{"uid", guest::kId}, {"gid", guest::kId}}},
      {"noNewPrivileges", true},
      {"capabilities", object{{"bounding", none},
                              {"effective", none},
                              {"inheritable", none},
                              {"permitted", none},
                              {"ambient", none}}},
      {"rlimits", array{Rlimit("RLIMIT_NPROC", limits.pids), Rlimit("RLIMIT_NOFILE", limits.descriptors),
                        Rlimit("RLIMIT_FSIZE", limits.disk), Rlimit("RLIMIT_CORE", 0)}},
  };
}

array MountsSection(const Bundle& bundle, const Limits& limits) {
  array mounts;
  mounts.push_back(MountEntry("proc", "proc", "/proc", {"noexec"}));
  mounts.push_back(
      MountEntry("tmpfs", "shm", "/dev/shm", {"mode=1777", fmt::format("size={}", limits.memory / 2)}));
  for (const BindMount& mount : bundle.mounts) {
    mounts.push_back(MountEntry("bind", mount.source.native(), mount.target.native(),
                                {"rbind", mount.writable ? "rw" : "ro"}));
  }
  return mounts;
}

object LinuxSection(const RunIds& ids) {
  array namespaces;
  for (const char* type : {"pid", "mount", "ipc", "uts", "user"})
    namespaces.push_back(object{{"type", type}});
  namespaces.push_back(
      object{{"type", "network"}, {"path", "/proc/self/ns/net"}});  // runsc is started in it.
  return {
      {"namespaces", std::move(namespaces)},
      // Without a user namespace, the Sentry and the gofer would be root on the host.
      {"uidMappings", array{IdMapping(0, ids.sentry), IdMapping(guest::kId, ids.agent)}},
      {"gidMappings", array{IdMapping(0, ids.sentry), IdMapping(guest::kId, ids.agent),
                            IdMapping(guest::kId + 1, ids.shared_group)}},
  };
}

}  // namespace

std::string OciSpec(const Bundle& bundle, const Limits& limits, const RunIds& ids) {
  return boost::json::serialize(object{
      {"ociVersion", "1.0.2"},
      {"hostname", guest::kHostname},
      {"root", {{"path", bundle.root.native()}, {"readonly", true}}},
      {"process", ProcessSection(bundle, limits)},
      {"mounts", MountsSection(bundle, limits)},
      {"linux", LinuxSection(ids)},
  });
}

}  // namespace cordon::launcher
