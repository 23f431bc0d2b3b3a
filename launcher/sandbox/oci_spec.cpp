#include "launcher/sandbox/oci_spec.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "launcher/sandbox/stage.h"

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

object ProcessSection(const Limits& limits, const array& capabilities, uid_t user) {
  const array none;
  return {
      {"args", array{guest::kInit}},
      {"env", none},
      {"cwd", "/"},
      {"terminal", true},
      {"user", {{"uid", user}, {"gid", user}}},
      {"noNewPrivileges", true},
      {"capabilities", object{{"bounding", capabilities},
                              {"effective", capabilities},
                              {"inheritable", capabilities},
                              {"permitted", capabilities},
                              {"ambient", capabilities}}},
      {"rlimits", array{Rlimit("RLIMIT_NPROC", limits.pids), Rlimit("RLIMIT_NOFILE", limits.descriptors),
                        Rlimit("RLIMIT_FSIZE", limits.disk), Rlimit("RLIMIT_CORE", 0)}},
  };
}

array CommandsCapabilities(const SandboxSpec& spec) {
  array names;
  if (!spec.runs_as_root) return names;
  for (const auto& [number, name] : guest::kRootsCapabilities) names.emplace_back(name);
  return names;
}

std::string Staged(std::string_view name) { return fmt::format("{}/{}", Stage::kInRuntime, name); }

// These make the layer a tmpfs of gVisor's own, whose contents lie in one file on the scratch disk. So it
// holds any owner and any mode, and the host sees neither.
object LayerHints(const Limits& limits) {
  const auto key = [](std::string_view field) {
    return fmt::format("dev.gvisor.spec.mount.layer.{}", field);
  };
  object hints;
  hints[key("source")] = Staged("scratch/layer");
  hints[key("type")] = "tmpfs";
  hints[key("share")] = "container";
  hints[key("options")] = fmt::format("rw,size={}", limits.disk / 8 * 7);
  return hints;
}

array MountsSection(const SandboxSpec& spec, bool shares_kernel) {
  const Limits& limits = spec.limits;
  array mounts;
  mounts.push_back(MountEntry("proc", "proc", "/proc", {"noexec"}));
  if (shares_kernel) {  // gVisor makes these itself.
    mounts.push_back({{"type", "tmpfs"},
                      {"source", "dev"},
                      {"destination", "/dev"},
                      {"options", array{"nosuid", "mode=755", "size=64k"}}});
    mounts.push_back({{"type", "devpts"},
                      {"source", "pts"},
                      {"destination", "/dev/pts"},
                      {"options", array{"nosuid", "newinstance", "ptmxmode=0666", "mode=0620"}}});
  }
  mounts.push_back(
      MountEntry("tmpfs", "shm", "/dev/shm", {"mode=1777", fmt::format("size={}", limits.memory / 2)}));
  mounts.push_back(MountEntry("bind", Staged("sys"), "/sys", {"rbind", "ro"}));
  mounts.push_back(MountEntry("bind", Staged("init"), guest::kInit, {"rbind", "ro"}));

  if (shares_kernel)
    mounts.push_back(MountEntry("bind", Staged("own"), guest::kOwnMounts, {"rbind", "rw", "rslave"}));
  mounts.push_back(MountEntry("bind", Staged("shared"), guest::kSharedMounts, {"rbind", "rw", "rslave"}));
  if (spec.runs_as_root)
    mounts.push_back(MountEntry("bind", Staged("scratch/layer"), guest::kSystemLayer, {"rbind", "rw"}));
  return mounts;
}

array ProcPaths(std::string_view names) {
  array paths;
  for (const auto name : Split(names, ' ')) paths.emplace_back(fmt::format("/proc/{}", name));
  return paths;
}

object LinuxSection(const SandboxSpec& spec, const RunIds& ids, bool shares_kernel) {
  // Without a user namespace, the Sentry and the gofer would be root on the host.
  array uids;
  uids.push_back(IdMapping(0, spec.GuestRoot(ids)));
  if (!spec.runs_as_root) uids.push_back(IdMapping(guest::kId, ids.agent));
  array gids = uids;
  gids.push_back(IdMapping(guest::kId + 1, ids.shared_group));

  array namespaces;
  for (const char* type : {"pid", "mount", "ipc", "uts", "user"})
    namespaces.push_back(object{{"type", type}});
  // The runtime is started in the run's network namespace.
  namespaces.push_back(shares_kernel ? object{{"type", "cgroup"}}
                                     : object{{"type", "network"}, {"path", "/proc/self/ns/net"}});
  return {
      {"namespaces", std::move(namespaces)},
      {"rootfsPropagation", "rslave"},
      {"maskedPaths",
       ProcPaths("acpi asound bus cmdline config.gz diskstats interrupts iomem ioports irq kallsyms kcore "
                 "key-users keys modules partitions sched_debug scsi sysrq-trigger timer_list")},
      {"readonlyPaths", ProcPaths("fs sys")},
      {"uidMappings", std::move(uids)},
      {"gidMappings", std::move(gids)},
  };
}

}  // namespace

std::string OciSpec(const SandboxSpec& spec, const RunIds& ids, bool shares_kernel) {
  // The init gives these up, once it has moved the folders into place, before there is a command.
  // gVisor gives them only to root.
  array capabilities = CommandsCapabilities(spec);
  capabilities.insert(capabilities.end(),
                      {"CAP_SYS_ADMIN", "CAP_SETPCAP", "CAP_SETUID", "CAP_SETGID", "CAP_CHOWN"});
  object process = ProcessSection(spec.limits, capabilities, shares_kernel ? guest::kId : 0);
  process["terminal"] = !spec.StartsEmpty();
  return boost::json::serialize(object{
      {"ociVersion", "1.0.2"},
      {"hostname", guest::kHostname},
      // gVisor caches only the root's file system, so the sandbox's own folders are reached through that.
      // The init then makes the root read-only, as it is on the host all along.
      {"root", {{"path", Staged("root")}, {"readonly", shares_kernel}}},
      {"process", std::move(process)},
      {"mounts", MountsSection(spec, shares_kernel)},
      {"linux", LinuxSection(spec, ids, shares_kernel)},
      {"annotations", spec.runs_as_root ? LayerHints(spec.limits) : object()},
  });
}

std::string OciProcess(const SandboxSpec& spec, const char* job) {
  object process =
      ProcessSection(spec.limits, CommandsCapabilities(spec), spec.runs_as_root ? 0 : guest::kId);
  if (job) process["args"].as_array().emplace_back(job);
  process["terminal"] = job == nullptr;
  return boost::json::serialize(process);
}

}  // namespace cordon::launcher
