#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/changes/run_repository.h"

namespace cordon::client {

// What a git folder has while a merge, a rebase or the like is under way.
inline constexpr std::array kOperationStates = {"MERGE_HEAD",   "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                                "rebase-merge", "rebase-apply",     "sequencer"};

// A work tree of the repository that lies in the run's folders.
struct RunCheckout {
  fs::path top;
  fs::path git_dir;  // On the host.
  std::string own;   // The same folder, in the views.

  // The rest is set by Import. `after` is empty if it cannot come over, and the indexes if nothing has
  // changed.
  bool has_changed = false;
  Head before;
  Head after;
  Entries index_before;
  Entries index_after;
  std::set<std::string> staged;  // Where the run's index differs from its HEAD.
};

// What a run did to one repository. No file of the run's .git ever comes over: git reads those in a scratch
// repository, and only objects that have passed its strict checks go any further.
class History : Immovable {
 public:
  // `dir` is the git folder's path in the tree. `new_top` is set if the run made the repository.
  History(const KeptChanges& kept, const KeptTree& tree, std::string dir, std::optional<fs::path> new_top);

  // The repositories whose git folders the run changed.
  static void Find(const KeptChanges& kept, const KeptTree& tree, std::list<History>& found);

  // What the run's index of a checkout has, unchecked.
  Entries TrackedByRun(const RunCheckout& checkout) const {
    return after_.IndexOf(checkout.own).value_or(Entries());
  }
  // Works out the rest, and checks the objects.
  void Import();

  const KeptChanges& kept() const { return *kept_; }
  const KeptTree& tree() const { return *tree_; }
  const std::string& dir() const { return dir_; }
  const fs::path& common() const { return common_; }
  const RepositoryFormat& format() const { return format_; }
  bool is_new() const { return is_new_; }
  // Unset if the user has no such repository yet.
  const std::optional<Git>& users() const { return users_; }
  const Refs& users_refs() const { return users_refs_; }
  // Every branch that is checked out somewhere, with that work tree.
  const std::map<std::string, fs::path>& checked_out() const { return checked_out_; }
  // It has the checked objects, and borrows the user's.
  const ScratchRepository& checked() const { return checked_; }
  // Whether the run's start is known, so that what differs from it is the run's doing.
  bool has_base() const { return !tree_->base().IsLive(Below(dir_, "HEAD")) || is_new_; }
  std::optional<std::string> Applied(const fs::path& git_dir, const std::string& key) const;

  const std::vector<RunCheckout>& checkouts() const { return checkouts_; }
  const std::vector<RefMove>& moves() const { return moves_; }
  const std::vector<std::string>& removed() const { return removed_; }
  const std::vector<Stash>& stashes() const { return stashes_; }
  // What cannot come over, and why.
  const std::vector<std::string>& refused() const { return refused_; }
  // Empty for the workspace's own, and otherwise its path with a final slash.
  std::string Prefix() const;

  // As `rev-list --stdin` takes them: what the tips have and the user does not.
  std::string Range(const std::vector<std::string>& tips) const;
  bool IsAncestor(const std::string& ancestor, const std::string& commit) const;
  // Adds the objects of these tips, these blobs and the run's LFS files to the user's repository.
  void CopyObjects(const Git& users, const std::vector<std::string>& tips,
                   const std::vector<std::string>& blobs) const;

 private:
  void FindCheckouts();
  void BorrowObjects(const RunRepository& before);
  std::string CommitIndex(const RunCheckout& checkout) const;
  void ReadRefs(const RunRepository& before);
  void ReadHead(const RunRepository& before, RunCheckout& checkout);
  void ReadIndex(const RunRepository& before, RunCheckout& checkout, const std::string& index_commit);
  void CheckObjects(std::span<const std::string> tips);
  void CopyLargeFile(const std::string& name, const Version& version) const;

  const KeptChanges* kept_;
  const KeptTree* tree_;
  std::string dir_;
  fs::path common_;
  bool is_new_;
  std::optional<Git> users_;
  RepositoryFormat format_;
  RunRepository after_;
  ScratchRepository checked_;
  Refs users_refs_;
  std::set<std::string> users_tips_;
  std::map<std::string, fs::path> checked_out_;
  std::vector<RunCheckout> checkouts_;
  std::vector<RefMove> moves_;
  std::vector<std::string> removed_;
  std::vector<Stash> stashes_;
  std::vector<std::string> refused_;
  std::map<std::string, std::string> failures_;  // Git's message, for each tip that failed its check.
  int checks_ = 0;
};

}  // namespace cordon::client
