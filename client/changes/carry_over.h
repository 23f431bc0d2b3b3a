#pragma once

#include "client/changes/file_merge.h"

namespace cordon::client {

// An ended run's changes, made ready for the run that resumes it. Making one blocks.
//
// The new run has the old one's base, unless it is to `update`, or some of the changes have been applied.
// Then its base is the folder as it is now, and what has not been applied is merged into that.
class CarryOver : Immovable {
 public:
  CarryOver(const Instance& instance, const Environment& environment, StoredRun run, bool update);
  // A snapshot's changes, on their own base.
  CarryOver(const Instance& instance, const Environment& environment, std::vector<Fd> files);

  // Null if the folder is to get a new base.
  const Tree* BaseOf(const std::string& path) const;
  // The list and the contents for a RunRequest, once the bases are made. None if there is nothing to restore.
  std::vector<Fd> WriteFor(const std::vector<Share>& shares) const;
  // Once the new run's own changes are kept: lets `prune` remove the old one, unless it has more than those.
  void Supersede(const StoredRun& earlier) const;

 private:
  void TakeAll();
  void TakeAsItIs(const KeptTree& tree);
  void TakeMerged(const KeptTree& tree);

  KeptChanges kept_;
  bool has_new_base_;
  bool is_whole_ = true;
  std::map<std::string, std::vector<FileStep>> steps_;  // By the path of the tree.
};

}  // namespace cordon::client
