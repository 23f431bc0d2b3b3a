#pragma once

#include <vector>

#include "common/base/owned.h"
#include "common/protocol/channel.h"
#include "launcher/host/inspector.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/sandbox/scratch.h"
#include "launcher/sandbox/stage.h"

namespace cordon::launcher {

// A tree's folder and its layers, as the caller opened them.
struct OpenedTree {
  Fd folder;
  std::vector<Fd> layers;

  static OpenedTree Take(FdQueue& fds, const Tree& tree);
};

// A copy-on-write tree. From the top, its layers are: the run's writes, on the scratch disk; the base; a
// mask; and the caller's folder, of which the mask lets through only the live folders.
class Overlay {
 public:
  // `index` is its place among the run's overlays.
  Overlay(const Stage& stage, const Scratch& scratch, const Sharer& sharer, const Tree& tree,
          const OpenedTree& opened, size_t index);

  static fs::path UpperLayer(const Scratch& scratch, const Tree& tree, size_t index);

  // Returns a mount of what the run sees.
  Fd MountForWriting(uid_t agent);
  // The same for the disk that a crash left.
  void MountAfterCrash();

  Fd OpenWrites(int flags) const { return Open(upper_ / top_, flags | O_NOFOLLOW); }
  // Adds the mounts of the merged view and of the base to `mounts`, and their tops to `tops`.
  void OpenViews(std::vector<Fd>& mounts, std::vector<Fd>& tops) const;
  // The same, for the merged view alone.
  void OpenMerged(std::vector<Fd>& mounts, std::vector<Fd>& tops) const;

 private:
  Fd OpenTop(int mount) const;
  void MakeMask(const Tree& tree) const;

  fs::path own_;  // Its folder on the stage.
  fs::path upper_;
  fs::path top_;  // Where the tree lies in each layer.
  std::vector<fs::path> lowers_;
  mode_t mode_;
  Fd merged_;
};

// The capture of a run's changes, by an inspector. The lower layers are mounted for the caller, so the
// inspector can read no more of them than they can.
class ChangeCapture : Immovable {
 public:
  // Its files have no names in the run's `folder` until Keep, so an unfinished capture leaves nothing.
  ChangeCapture(int program, const RunIds& ids, const UncapturedChanges& run,
                const std::vector<Overlay>& overlays, fs::path folder);

  static constexpr std::string_view kJob = "store the changes";
  Inspector& inspector() { return inspector_; }

  // The list and the contents, read-only.
  std::vector<Fd> OpenFiles() const;
  // Makes them the run's kept changes.
  void Keep(const Captured& captured) const;

 private:
  fs::path folder_;
  Fd list_;
  Fd contents_;
  std::vector<Fd> views_;
  Inspector inspector_;
};

}  // namespace cordon::launcher
