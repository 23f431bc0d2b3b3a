#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/changes/history.h"
#include "client/journal/repository_steps.h"

namespace cordon::client {

struct HistoryMerge {
  const History* history = nullptr;
  RepositorySteps steps;
  std::vector<std::string> tips;  // The objects that the steps need.
  std::vector<std::string> blobs;
  // Why each ref or staged path conflicts. The steps leave it alone, and keep the run's ref under another
  // name.
  std::map<std::string, std::string> conflicts;
  std::vector<std::string> notes;
  // Files of the user's .git that tell of a merge or a rebase which the run has finished.
  std::vector<Edit> stale_state;
  decltype(Ledger::git) applied;
};

// Merges a run's refs, stashes, HEAD and index into the user's. It changes nothing.
HistoryMerge MergeHistory(const History& history);

// Plans a branch that has the run's commits in one checkout, and on top of them one with the rest of `edits`,
// which lie in `tree`. Without `with_commits`, it starts where the run did.
HistoryMerge PlanBranch(const History& history, const RunCheckout& checkout, const KeptTree& tree,
                        const std::vector<const Edit*>& edits, const std::string& name, bool with_commits);

}  // namespace cordon::client
