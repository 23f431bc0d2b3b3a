#include "launcher/sandbox/runtime.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "launcher/host/mounts.h"
#include "launcher/sandbox/host_filter.h"
#include "launcher/sandbox/stage.h"

namespace cordon::launcher {
namespace {

// Each is passed only to a runsc that has it.
constexpr auto kOptionalFlags = std::to_array<std::pair<std::string_view, std::string_view>>({
    // The default pins a namespace for gofers to share, and a run has only one gofer.
    {"gofer-network-namespace", "new"},
    // The check only logs advice.
    {"host-settings", "ignore"},
    // A connection to the outside does not stop a save. It goes on if runsc can do that, and is reset in a
    // copy.
    {"net-disconnect-ok", "true"},
    {"allow-live-tcp-migration", "false"},
    // A restored sandbox has other uids.
    {"restore-spec-validation", "ignore"},
    // Refuse a Sentry in gvisor-bin/ that is left from another release.
    {"sidecar-release-enforcement-policy", "ALWAYS"},
});

std::string StateFlag() { return fmt::format("--root={}/state", Stage::kInRuntime); }

class Gvisor final : public Runtime {
 public:
  Gvisor(host::Runsc runsc, std::string platform)
      : runsc_(std::move(runsc)), platform_(std::move(platform)) {}

  fs::path program() const override { return runsc_.path; }
  bool SharesKernel() const override { return false; }
  std::string SavedFormat() const override { return "runsc " + runsc_.version; }
  bool KeepsConnectionsWhenSaving() const override {
    return runsc_.flags.contains("allow-live-tcp-migration");
  }
  std::vector<gid_t> Groups() const override {
    if (platform_ != "kvm") return {};
    const gid_t group = StatusOf(*Open("/dev/kvm", O_PATH)).st_gid;
    if (group == 0)
      Fail(Code::kUnsupportedHost, "gvisor-kvm needs /dev/kvm to belong to a group other than root's");
    return {group};
  }
  std::vector<std::string> Arguments(const std::string& verb, uint64_t memory, bool traced) const override {
    std::vector<std::string> arguments = {
        StateFlag(),
        fmt::format("--panic-log={}/runtime.log", Stage::kInRuntime),
        "--platform=" + platform_,
        "--network=sandbox",
        "--overlay2=none",
        "--directfs=true",  // Without it, the gofer needs openat2, which the host filter refuses.
        fmt::format("--dcache={}", PathsToCache(memory, static_cast<uint64_t>(sysconf(_SC_OPEN_MAX)))),
        "--ignore-cgroups",  // It is already in ours.
    };
    for (const auto& [flag, value] : kOptionalFlags) {
      if (runsc_.flags.contains(flag)) arguments.push_back(fmt::format("--{}={}", flag, value));
    }
    if (traced) arguments.push_back(fmt::format("--pod-init-config={}/trace.json", Stage::kInRuntime));
    arguments.push_back(verb);
    if (verb == "run" || verb == "exec") arguments.emplace_back("--pass-fd=3:3");
    // The programs go on while their pages are still read. Only global flags are listed, so a later one
    // tells.
    if (verb == "restore" && KeepsConnectionsWhenSaving()) arguments.emplace_back("--background");
    return arguments;
  }
  void PrepareMounts() const override {
    // runsc tells the guest whatever it reads here, and runtimes size their heaps by it.
    BindReadOnly(fs::path(Stage::kInRuntime) / "meminfo", "/proc/meminfo");
    // Older releases look here to tell the host's network namespace from ours, and get it wrong on new
    // kernels (gvisor#10704). Newer ones need nothing here.
    AttachMount(*NewMount("tmpfs", {}), "/proc/sys/net");
  }
  void Confine(bool allows_setgid) const override { LoadHostFilter(allows_setgid); }

 private:
  host::Runsc runsc_;
  std::string platform_;
};

// Its init loads the seccomp allowlist and Landlock, once the folders are in place.
class Crun final : public Runtime {
 public:
  fs::path program() const override { return host::FindTool("crun", "crun"); }
  bool SharesKernel() const override { return true; }
  std::string SavedFormat() const override { return ""; }
  std::vector<std::string> Arguments(const std::string& verb, uint64_t /*memory*/,
                                     bool /*traced*/) const override {
    return {StateFlag(), "--cgroup-manager=disabled", verb, "--preserve-fds=1"};
  }
  // It has no use for cgroups, yet refuses to start beside a mix of their two versions.
  void PrepareMounts() const override { AttachMount(*NewMount("tmpfs", {}), "/sys/fs/cgroup"); }
  void Confine(bool /*allows_setgid*/) const override {}
};

}  // namespace

uint64_t PathsToCache(uint64_t memory, uint64_t host_descriptors) {
  // The Sentry holds two host descriptors for a cached path, and two for each folder above it, which gVisor
  // does not count. It evicts nothing when descriptors run out, so the sandbox may not recover. This
  // leaves room for every cached path to have 25 folders to itself, and for files that are in use.
  constexpr uint64_t kDescriptorsPerPath = 64;
  const uint64_t within_memory = std::clamp<uint64_t>(memory / (256 * kKiB), 1000, 65'536);
  return std::min(within_memory, host_descriptors / kDescriptorsPerPath);
}

std::unique_ptr<Runtime> Runtime::Named(const Context& context, const std::string& name) {
  if (std::ranges::count(context.config.runtimes, name) == 0) {
    throw Error(Code::kRuntimeNotOffered,
                fmt::format("this host offers the runtimes {}, and not {}",
                            Join(context.config.runtimes, ", "), name),
                {{"config", context.instance.ConfigFile()}});
  }
  if (name == "crun") return std::make_unique<Crun>();
  if (name == "gvisor-kvm" && !fs::exists("/dev/kvm"))
    Fail(Code::kUnsupportedHost, "gvisor-kvm needs /dev/kvm, which this host lacks");
  return std::make_unique<Gvisor>(context.runsc, name == "gvisor-kvm" ? "kvm" : "systrap");
}

}  // namespace cordon::launcher
