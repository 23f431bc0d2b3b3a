#pragma once

#include <string>
#include <vector>

#include "common/protocol/launcher.h"
#include "launcher/sandbox/overlay.h"
#include "launcher/sandbox/sandbox.h"

namespace cordon::launcher {

// One of a request's shares, with what its policy says of it.
struct OpenedShare {
  enum class Access : uint8_t { kReadOnly, kCopyOnWrite, kInPlace };

  const Share* share;
  OpenedTree opened;
  std::string target;
  Access access;
};

// How many of a request's last shares are mounts, caches, the home, the system and its base.
size_t FoldersBesideWorkspace(const RunRequest& request);
// Throws unless the request's shares are those that its policy names.
std::vector<OpenedShare> OpenShares(const RunRequest& request, FdQueue& fds);

// The caller's files and folders, mounted for a sandbox, with their covers.
class ShareMounts : Immovable {
 public:
  ShareMounts(Sandbox& sandbox, const Stage& stage, const Scratch& scratch, const Sharer& sharer,
              const std::vector<OpenedShare>& shares);

  // A folder comes before those that lie in it.
  const std::vector<Placement>& placements() const { return placements_; }
  // Where we see, as the run does, the caller's folders that it changes directly.
  const std::vector<fs::path>& in_place() const { return in_place_; }
  // Where the home is on the host. Empty if it is a scratch folder.
  const fs::path& kept_home() const { return kept_home_; }
  const std::vector<Overlay>& overlays() const { return overlays_; }
  const UncapturedChanges& state() const { return state_; }

 private:
  void Apply(const Cover& cover, int top);

  const Stage* stage_;
  uid_t agent_;
  UncapturedChanges state_;
  std::vector<Placement> placements_;
  std::vector<fs::path> in_place_;
  fs::path kept_home_;
  std::vector<Overlay> overlays_;
  unsigned covers_ = 0;
};

}  // namespace cordon::launcher
