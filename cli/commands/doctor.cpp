#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <functional>

#include "cli/checks/findings.h"
#include "cli/checks/trial.h"
#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/bring/install.h"
#include "client/host/launcher.h"
#include "common/base/text.h"
#include "common/host/requirements.h"

namespace cordon::cli {
namespace {

std::string CheckRoutes(const Instance& instance, const Config& config) {
  const auto network = client::ResultOf(client::QueryNetwork(instance, client::StartDaemons::kNever));
  if (const std::string wanted = config.pool.ToString();
      network.pool != wanted &&
      std::ranges::count(config.fallback_pools, network.pool, &Ipv4Range::ToString) == 0) {
    Fail(Code::kUnsupportedHost, "the daemons still use the pool {}; restart them to take up {}",
         network.pool, wanted);
  }
  const std::string overlap = network.overlapping_routes.empty()
                                  ? "no host route overlaps it"
                                  : "the host routes " + Join(network.overlapping_routes, ", ");
  if (network.free_subnets == 0) throw Error(Code::kPoolExhausted, network.why_exhausted);
  return fmt::format("{} free in {}; {}", Count(network.free_subnets, "subnet"), network.pool, overlap);
}

std::string CheckFirewall(const Instance& instance, const Config& config) {
  Policy policy;
  policy.runtime = config.runtimes.front();
  RunNothing(policy, true);  // A warm sandbox reached its gateway when it booted, which says nothing of now.
  const auto network = client::ResultOf(client::QueryNetwork(instance, client::StartDaemons::kNever));
  if (!network.forward_fix.empty()) {
    Fail(Code::kUnsupportedHost,
         "the host drops what it forwards, so direct rules cannot work; let them through: {}",
         network.forward_fix);
  }
  return "a new sandbox reached its gateway";
}

std::string CheckAppArmor() {
  std::error_code absent;
  for (const fs::path& profile :
       fs::directory_iterator("/sys/kernel/security/apparmor/policy/profiles", absent)) {
    if (profile.filename().stem() == "cordon-runsc" && OwnInstance().dir.empty())
      return "Cordon's profiles are loaded";
  }
  // Ubuntu's. It lets only a program that has a profile make a user namespace, as runsc does.
  constexpr const char* kLimit = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
  if (fs::exists(kLimit) && Trim(ReadFile(kLimit)) == "1") {
    Fail(Code::kUnsupportedHost,
         "this host limits user namespaces to programs with a profile; install Cordon's package or archive, "
         "and leave CORDON_DIR unset");
  }
  return "Cordon's profiles are not in use";
}

constexpr const char* kSelinuxMode = "/sys/fs/selinux/enforce";

std::string CheckSelinux(const Instance& instance) {
  const fs::path setup = SiblingProgram("host-setup");
  const bool is_enforcing = Trim(ReadFile(kSelinuxMode)) == "1";
  const std::string mode = is_enforcing ? "enforcing" : "permissive";
  if (!instance.dir.empty() || !fs::exists(setup))
    return mode + "; daemons that systemd does not start stay in your domain, where gVisor needs execmem";
  std::array<char, 256> label{};
  getxattr(SiblingProgram("cordon-launcher").c_str(), "security.selinux", label.data(), label.size() - 1);
  if (std::string_view(label.data()).contains(":cordon_exec_t"))
    return mode + ", and Cordon's module is loaded";
  if (!is_enforcing) return mode + ", and Cordon's module is not in use";
  Fail(Code::kUnsupportedHost, "Cordon's programs lack the label of its policy module; load the module: {}",
       ShellWords({"sudo", setup, "upgrade"}));
}

// A newer agent may send a field that the gateway does not know. That is no fault of the host's.
void NoteAgents(Findings& findings) {
  for (const std::string& name : client::AgentNames(OwnEnvironment())) {
    if (!host::FindProgram(name, OwnEnvironment().Get("PATH"))) continue;
    findings.Try(name, [&] {
      const std::string tested = client::FindAgent(OwnEnvironment(), name).tested_version;
      std::string version = client::InstalledVersion(OwnEnvironment(), name);
      if (version.empty()) return std::string("installed, and does not tell its version");
      if (tested.empty() || strverscmp(version.c_str(), tested.c_str()) <= 0) return version;
      return fmt::format(
          "{} is newer than the tested {}; if a call is refused, the refusal names the --feature that allows "
          "it",
          version, tested);
    });
  }
}

}  // namespace

int DoctorCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();

  const Instance& instance = OwnInstance();
  Findings findings(json);
  const auto check = std::bind_front(&Findings::Try, &findings);
  check("kernel", [] { return "Linux " + host::CheckKernel(); });
  Config config;
  check("config", [&] {
    config = Config::Load(instance.ConfigFile());
    return instance.ConfigFile().native() +
           (fs::exists(instance.ConfigFile()) ? "" : " is absent, so the defaults hold");
  });
  check("runsc", [&] {
    const auto runsc = host::FindRunsc(config);
    return fmt::format("{} at {}", runsc.version, runsc.path.native());
  });
  check("cgroups", [] {
    return fmt::format("version {} with memory, pids and cpu", host::FindCgroups().unified ? 2 : 1);
  });
  check("disk",
        [] { return "scratch disks are made with " + host::FindTool("mkfs.ext4", "e2fsprogs").native(); });
  if (fs::exists(kSelinuxMode)) check("selinux", [&] { return CheckSelinux(instance); });
  // Each of the rest needs all before it.
  const auto daemons = [&] {
    client::ResultOf(client::QueryNetwork(instance, client::StartDaemons::kIfRoot));
    return "running";
  };
  if (findings.all_ok() && check("daemons", daemons) &&
      check("routes", [&] { return CheckRoutes(instance, config); })) {
    check("firewall", [&] { return CheckFirewall(instance, config); });
  }
  if (fs::exists("/sys/kernel/security/apparmor")) check("apparmor", CheckAppArmor);
  NoteAgents(findings);
  return findings.Finish();
}

}  // namespace cordon::cli
