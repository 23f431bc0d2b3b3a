#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/launcher.h"
#include "launcher/sandbox/open_gate.h"
#include "launcher/sandbox/overlay.h"
#include "launcher/sandbox/sandbox.h"

namespace cordon::launcher {

// The caller's folder as a run has it: itself, or an overlay that keeps the writes on the scratch disk. A
// linked worktree's or a submodule's git folder is a second tree, which counts as lying below .git/.
class WorkspaceMounts : Immovable {
 public:
  // `git_dir` is negative if there is none.
  WorkspaceMounts(Sandbox& sandbox, const Stage& stage, const Scratch& scratch, const Sharer& sharer,
                  const RunRequest& request, int workspace, int git_dir);

  std::vector<Placement> Placements() const;
  // Where we see what the run sees.
  const fs::path& path() const { return trees_.front().on_host; }
  // None if it is in place.
  const std::vector<Layers>& layers() const { return layers_; }
  const UncapturedChanges& state() const { return state_; }

  // Holds back the run's opens until the covers are applied. Returns false if it cannot.
  bool TryGate();
  void Apply(const CoverList& covers);
  void Watch(Poller& poller);
  // Only once the sandbox has gone, as it lets every open through.
  void RemoveGate() { gate_.reset(); }

 private:
  void Add(const Scratch& scratch, const Sharer& sharer, int opened, const std::string& name,
           const std::string& what, bool in_place);
  void Apply(const Cover& cover);
  void RequireUntouched(const Cover& cover) const;

  Sandbox* sandbox_;
  const Stage* stage_;
  uid_t agent_;
  UncapturedChanges state_;
  std::vector<SharedFolder> trees_;
  std::vector<Layers> layers_;
  std::optional<OpenGate> gate_;
  unsigned stand_ins_ = 0;
};

}  // namespace cordon::launcher
