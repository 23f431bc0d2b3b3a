#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/journal/file_swap.h"
#include "client/journal/repository_steps.h"
#include "client/workspace/project.h"

namespace cordon::client {

// All that one apply does. It is stored before any of it is done, so that it can be taken back at any point:
// after a failure, after a kill, or for `undo`. This is a stored format.
struct Journal {
  std::string run;
  std::optional<std::string> was_applied;  // The run's WorkNote::applied.
  std::vector<TreeSwap> trees;
  std::vector<RepositorySteps> repositories;

  // Throws if it is damaged.
  static Journal Parse(std::string_view bytes);
};
CORDON_FORMAT(Journal, ("journal", 1), run, was_applied, trees, repositories)

// These block. The caller holds the project's `lock`.

// Stores the journal, and does `work`, which takes its steps and may replace the run's ledger. If that fails,
// it takes back what was done, and throws.
void Transact(const Environment& environment, const Project& project, int lock, const Journal& journal,
              const std::function<void()>& work);

// Takes back an apply, or finishes an undo, that was killed.
void FinishInterrupted(const Environment& environment, const Project& project, int lock);

struct UndoOptions {
  std::string run;             // If set, the last apply must be of this run.
  bool may_lose_work = false;  // Undo it though the run has been removed.
};

// Takes back the last apply, and returns its journal. Throws, and changes nothing, if the user has since
// changed something that it changed.
Journal UndoLastApply(const Instance& instance, const Environment& environment, const Project& project,
                      int lock, const UndoOptions& options);

// Returns whether the run is still stored.
bool MarkRunApplied(const Instance& instance, const std::string& run, std::optional<std::string> applied);

}  // namespace cordon::client
