#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "launcher/host/registry.h"
#include "launcher/monitor/children.h"
#include "launcher/monitor/network.h"
#include "launcher/monitor/submission.h"
#include "launcher/sandbox/packaged_files.h"
#include "launcher/sandbox/sandbox.h"
#include "launcher/sandbox/scratch.h"

namespace cordon::launcher {

// A place for one run: a booted sandbox with its network, its disk, its gateway and its supervisor. It holds
// nothing of any caller's but an image, unless it was booted for a request.
//
// The parts are made in this order and undone in the reverse, so a sandbox is never without its fence or its
// limits.
struct Slot : Immovable {
  // `submission` is null for a warm one. Returns once the init, if there is one yet, has reached the
  // gateway's port.
  Slot(const Context& context, const Blueprint& blueprint, Submission* submission);
  ~Slot();

  // Does ahead what it can of a run's start.
  void WarmUp(const SandboxSpec& spec);
  // Gives an empty sandbox the addresses that its saved programs remember.
  void RestoreAddresses(const InnerNetwork& remembered);
  // The processes that it cannot serve a run without.
  std::vector<pid_t> VitalProcesses() const;

  RunIdentity identity = RunIdentity::Create();
  Registration registration;
  Network network;
  Stage stage;
  Fd inspector_program;
  std::optional<PackagedFiles> packaged_files;
  std::unique_ptr<Sandbox> sandbox;
  std::optional<GatewayProcess> gateway;
  std::optional<SupervisorProcess> supervisor;
  std::optional<Scratch> scratch;
  // Of the scratch folders that are not yet in place. The empty /work is last.
  std::vector<Placement> placements;

 private:
  void BuildRoot(const Instance& instance, const Blueprint& blueprint);
  void WriteResolvConf();
  void StartSupervising(const Context& context, const SandboxSpec& spec, Submission* submission);

  Fd resolv_conf_;  // Until it is written. The root may be read-only by then.
};

}  // namespace cordon::launcher
