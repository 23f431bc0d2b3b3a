#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/changes/kept_changes.h"
#include "client/git/refs.h"
#include "client/git/scratch_repository.h"

namespace cordon::client {

// A git folder of a run at one moment, copied to where git can read it and is told nothing by it. Nothing
// that it says is to be believed until its objects have been checked.
class RunRepository : Immovable {
 public:
  // `dir` is the git folder's path in the view.
  RunRepository(const Environment& environment, const TreeView& view, std::string dir,
                const RepositoryFormat& format);

  const ScratchRepository& scratch() const { return scratch_; }
  // Takes the objects that the run added. A pack's index is made anew.
  void AddObjects(const PatchedView& changed) const;

  Refs ListRefs() const;
  std::vector<Stash> Stashes() const { return ListStashes(scratch_.git()); }
  // `own` is a checkout's git folder, in the view. Each is unset if git cannot read it.
  std::optional<Head> HeadOf(const std::string& own) const;
  std::optional<Entries> IndexOf(const std::string& own) const;
  std::optional<std::string> IndexTreeOf(const std::string& own) const;

 private:
  void Copy(const std::string& path, const fs::path& target) const;
  Git Enter(const std::string& own) const;

  const TreeView* view_;
  std::string dir_;
  ScratchRepository scratch_;
};

}  // namespace cordon::client
