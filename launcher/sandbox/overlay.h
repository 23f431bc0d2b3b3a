#pragma once

#include <string>
#include <vector>

#include "launcher/host/inspector.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/sandbox/scratch.h"
#include "launcher/sandbox/stage.h"

namespace cordon::launcher {

// A folder of the caller's, and the upper layer in which an overlay keeps a run's writes to it.
struct Layers {
  fs::path lower;
  fs::path upper;
  Fd merged;  // The mount.
};

// `name` is "workspace" or "git", and `what` is for errors. Only the lower layer is mounted.
Layers MountLower(const Stage& stage, const Scratch& scratch, const Sharer& sharer, int opened,
                  const std::string& name, const std::string& what);
fs::path UpperLayer(const Scratch& scratch, const std::string& name);

// The capture of a run's changes into its folder, by an inspector.
class ChangeCapture : Immovable {
 public:
  // The lower layers are mounted for the caller, so the inspector can read no more of them than they can.
  ChangeCapture(int program, const RunIds& ids, const UncapturedChanges& run,
                const std::vector<Layers>& trees, fs::path folder);
  // An unfinished capture leaves nothing, and the changes stay on the run's disk.
  ~ChangeCapture();

  static constexpr std::string_view kJob = "store the changes";

  Inspector& inspector() { return inspector_; }
  void Commit(const Captured& captured);

 private:
  fs::path folder_;
  std::vector<Fd> views_;
  Inspector inspector_;
  bool is_kept_ = false;
};

}  // namespace cordon::launcher
