#pragma once

#include "common/protocol/messages.h"
#include "launcher/inspector/capture.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/sandbox/open_gate.h"
#include "launcher/sandbox/scratch.h"
#include "launcher/sandbox/stage.h"
#include "launcher/supervisor/grants.h"

namespace cordon::launcher {

// The caller's folder as a run has it: itself, or an overlay that keeps the writes on the scratch disk. A
// linked worktree's or a submodule's git folder is a second tree, which counts as lying below .git/.
class WorkspaceMounts : Immovable {
 public:
  // `git_dir` is negative if there is none.
  WorkspaceMounts(const Stage& stage, const Scratch& scratch, const Offer& offer, const RunRequest& request,
                  int workspace, int git_dir);

  const std::vector<Placement>& placements() const { return placements_; }
  bool IsCopyOnWrite() const { return !layers_.empty(); }
  // Where we see what the run sees.
  fs::path path() const { return stage_->Find(placements_.front().source); }

  // Returns false if the command must wait for the covers instead.
  bool TryGate();
  OpenGate* gate() { return gate_ ? &*gate_ : nullptr; }
  void Apply(const CoverList& covers);

  // From now on a crash leaves enough in the run's folder to capture the changes later.
  void NoteIn(const fs::path& folder) const;
  bool IsUntouched() const;
  Captured CaptureTo(const fs::path& folder) const { return Capture(layers_, state_, folder); }

 private:
  void Add(const Scratch& scratch, const Offer& offer, int opened, const std::string& name,
           const std::string& what, bool in_place);
  void Apply(const Cover& cover);

  const Stage* stage_;
  uid_t agent_;
  Unsettled state_;
  std::vector<Placement> placements_;
  std::vector<Layers> layers_;
  std::optional<OpenGate> gate_;
  unsigned stand_ins_ = 0;
};

// Captures the changes that a crash left on a run's disk. `fds` are what the CLI sends in answer to
// Unsettled.
void Settle(const Context& context, const Caller& caller, const fs::path& folder, const Unsettled& run,
            const std::vector<Fd>& fds);

}  // namespace cordon::launcher
