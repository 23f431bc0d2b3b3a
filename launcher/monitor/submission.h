#pragma once

#include <vector>

#include "common/protocol/launcher.h"
#include "launcher/host/caller.h"
#include "launcher/monitor/blueprint.h"
#include "launcher/sandbox/shares.h"

namespace cordon::launcher {

using ClientConnection = Channel<FromLauncher, ToLauncher>;

// A RunRequest that has been checked, with its caller and its descriptors.
struct Submission : Immovable {
  Submission(ClientConnection& connection, RunRequest checked, std::vector<Fd> fds);

  bool AllowsSetgid() const;
  Blueprint MakeBlueprint() const;
  MountPoints NeededMountPoints() const;
  // As the request carried them, for a warm sandbox.
  std::vector<int> Descriptors() const;

  ClientConnection& client;
  Caller caller;
  RunRequest request;
  Fd supervisor_channel;
  Fd secrets_channel;
  Fd mount_namespace;
  std::vector<OpenedShare> shares;
  Fd image;
  std::vector<Fd> restored;  // The list and the contents.
  Fd saved_memory;
  Fd saved_init;
  std::vector<Fd> saved_archives;
};

}  // namespace cordon::launcher
