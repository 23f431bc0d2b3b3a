#pragma once

#include <map>

#include "client/workspace/kept_changes.h"

namespace cordon::client {

inline constexpr std::string_view kStash = "refs/stash";

// A path in a .git folder that is the file of a ref or of HEAD, or its log.
struct RefPath {
  std::string repository;  // With a final slash.
  std::string ref;
  bool is_log;

  static std::optional<RefPath> Of(const std::string& path);
};

struct MovedRef {
  std::string repository;
  std::string ref;
  std::string from;  // Empty for one that is new.
  std::string to;    // Empty for one that the run removed.

  // With its repository, unless that is the workspace's own.
  std::string Name() const { return repository == ".git/" ? ref : repository + ref; }
};

// Whether it only tells of an operation under way, as MERGE_HEAD does.
bool IsGitNote(const std::string& path);

// What of a run's git history may come over. None of the user's is lost by it: no ref is removed, a log only
// grows, and a ref that the run packed comes as a file of its own, so that each can be judged alone.
class KeptHistory {
 public:
  explicit KeptHistory(KeptChanges& kept);

  // By path, so that a folder comes before what it holds.
  const std::map<std::string, Change>& changes() const { return changes_; }
  const std::vector<MovedRef>& refs() const { return refs_; }
  // Whether `ancestor` is in the history of `commit`, as far as the user's repository has them.
  bool IsAncestor(const std::string& repository, const std::string& ancestor,
                  const std::string& commit) const;

  // Once the objects have come over: leaves out each ref whose history they do not complete.
  void LeaveBrokenRefs();
  // Whether some of it needs the user's hand.
  bool LeavesWork() const { return !left_.empty(); }
  void AnnounceWhatStays() const;

 private:
  using Refs = std::map<std::string, std::string>;

  void Unpack(const Change& packed);
  void AddRef(const std::string& path, const std::string& id, bool contested);
  void AddMissingFolders();
  void MergeLog(const Change& log, const RefPath& place);
  bool WouldLose(const Change& change) const;
  void LeaveIfClashing(const MovedRef& added);
  void NoteRebase(const Change& change);
  void LeaveCheckout(const std::string& repository);
  void NoteMove(const std::string& repository, const std::string& ref, const std::string& to);
  const Refs& UsersRefs(const std::string& repository);
  std::optional<std::string> Ask(const std::string& repository, std::vector<std::string> arguments) const;
  std::string TextOf(const Change& change, uint64_t limit) const;

  KeptChanges* kept_;
  std::map<std::string, Change> changes_;
  std::vector<MovedRef> refs_;
  std::vector<std::string> left_;
  std::map<std::string, Refs> users_refs_;
};

}  // namespace cordon::client
