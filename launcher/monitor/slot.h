#pragma once

#include "launcher/host/registry.h"
#include "launcher/monitor/gateway_process.h"
#include "launcher/monitor/network.h"
#include "launcher/sandbox/sandbox.h"
#include "launcher/sandbox/scratch.h"
#include "launcher/supervisor/trace.h"

namespace cordon::launcher {

// The descriptors of a RunRequest.
struct Offered {
  Fd secrets;
  Fd mount_namespace;
  std::vector<Fd> mounts;
  Fd workspace;
  Fd git_dir;
  Fd image;

  Offered(const RunRequest& request, std::vector<Fd> fds);
};

// A request for a run, with all that came with it.
struct Order {
  Channel cli;
  Caller caller;
  RunRequest request;
  Offered offered;

  Shape SandboxShape() const;
};

// A booted sandbox with its network, its gateway and its disk. It holds nothing of any caller's, unless an
// image.
//
// The parts are made in this order and undone in the reverse, so a sandbox is never without its fence or its
// limits. The gateway and the disk are made while it boots.
struct Cell : Immovable {
  // `order` is needed only for an image. Returns once the init has reached the gateway's port.
  Cell(const Context& context, const Shape& shape, const Order* order);
  ~Cell();

  RunIds ids;
  Registration registration;
  Network network;
  Stage stage;
  std::optional<Trace> trace;
  std::optional<Sandbox> sandbox;
  std::optional<GatewayProcess> gateway;
  std::optional<Scratch> scratch;
  // Of the scratch folders that are not yet in place. The empty /work is last.
  std::vector<Placement> placements;

  // Does ahead what it can of a run's start.
  void WarmUp();

 private:
  void BuildRoot(const Order* order) const;
  void AwaitBoot(Clock::time_point deadline);
};

}  // namespace cordon::launcher
