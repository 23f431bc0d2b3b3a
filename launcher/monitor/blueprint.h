#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/document.h"
#include "launcher/host/caller.h"
#include "launcher/sandbox/sandbox.h"

namespace cordon::launcher {

struct MountPoint {
  std::string path;
  bool is_folder = true;
};
CORDON_FIELDS(MountPoint, path, is_folder)

// What a run's shares and /work are mounted on.
struct MountPoints {
  std::vector<MountPoint> shares;
  std::string workspace;

  void MakeBelow(const fs::path& root) const;
};
CORDON_FIELDS(MountPoints, shares, workspace)

// An image is mounted before the boot, with its owner's ids, and nothing can be added to it afterwards.
struct ImageRoot {
  std::string name;
  uint64_t device = 0;
  uint64_t inode = 0;
  Caller owner{};
  MountPoints mount_points;
};
CORDON_FIELDS(ImageRoot, name, device, inode, owner, mount_points)

// All that a slot is booted from. Runs with the same blueprint can have one another's sandbox.
struct Blueprint {
  SandboxSpec spec;
  std::optional<ImageRoot> image;
  // With an image: its folder, and then the mount namespace that has it.
  std::vector<Fd> descriptors;

  // A name that only an equal blueprint has, whatever a user chooses.
  std::string KindName() const;
};
CORDON_FORMAT(Blueprint, ("launcher.blueprint", 1, true), spec, image)

}  // namespace cordon::launcher
