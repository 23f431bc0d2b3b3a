#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/changes/kept_changes.h"
#include "client/git/scratch_repository.h"

namespace cordon::client {

struct Stash {
  std::string id;
  std::string message;
};
CORDON_FIELDS(Stash, id, message)

using Refs = std::map<std::string, std::string>;

// For refs and entries. Empty if there is none.
inline std::string ValueOf(const std::map<std::string, std::string>& values, const std::string& key) {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

// From `for-each-ref` with this format, without symbolic refs and branches that are no commits.
inline constexpr const char* kRefFormat = "--format=%(refname) %(objectname) %(objecttype) %(symref)";
Refs ParseRefs(std::string_view listing);
// Oldest first.
std::vector<Stash> ListStashes(const Git& git);

struct Head {
  std::string branch;  // A whole ref. Empty if it is detached.
  std::string commit;  // Empty on a branch that has none yet.

  static Head Of(const Git& git);
  // As a HEAD file has it.
  std::string Target() const { return branch.empty() ? commit : branch; }
  bool operator==(const Head&) const = default;
};

// A git folder of a run at one moment, copied to where git can read it and is told nothing by it. Nothing
// that it says is to be believed until its objects have been checked.
class RunRepository : Immovable {
 public:
  // `dir` is the git folder's path in the snapshot.
  RunRepository(const Environment& environment, const Snapshot& view, std::string dir,
                const RepositoryFormat& format);

  const ScratchRepository& scratch() const { return scratch_; }
  // Takes the objects that the run added. A pack's index is made anew.
  void AddObjects(const PatchedSnapshot& changed) const;

  Refs ListRefs() const;
  std::vector<Stash> Stashes() const { return ListStashes(scratch_.git()); }
  // `own` is a checkout's git folder, in the snapshot. Each is unset if git cannot read it.
  std::optional<Head> HeadOf(const std::string& own) const;
  std::optional<Entries> IndexOf(const std::string& own) const;
  std::optional<std::string> IndexTreeOf(const std::string& own) const;

 private:
  void Copy(const std::string& path, const fs::path& target) const;
  Git Enter(const std::string& own) const;

  const Snapshot* view_;
  std::string dir_;
  ScratchRepository scratch_;
};

}  // namespace cordon::client
