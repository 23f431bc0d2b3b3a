#pragma once

#include <list>
#include <string>
#include <vector>

#include "client/changes/history.h"
#include "client/changes/pathspecs.h"

namespace cordon::client {

struct ReviewOptions {
  std::vector<std::string> paths;  // Git's pathspecs. With any, the history is left out.
  bool with_ignored = false;
};

// What of one tree's edits would be applied, and what would not.
struct Selection {
  const KeptTree* tree;
  std::string
      prefix;  // For people: empty for the workspace, and otherwise the way from it, with a final slash.
  std::vector<Edit> edits;
  std::vector<std::string> ignored;
  std::vector<std::string> withheld;
  std::vector<std::string> worktrees;  // New linked ones. Only their branches come over.
};

// All that `apply` would take from a run. `diff` shows exactly this. Making one blocks.
class Review : Immovable {
 public:
  Review(const KeptChanges& kept, const ReviewOptions& options);

  const KeptChanges& kept() const { return *kept_; }
  std::vector<Selection>& selections() { return selections_; }
  const std::vector<Selection>& selections() const { return selections_; }
  const std::list<History>& histories() const { return histories_; }
  // Whether it has the history and every edit that is not ignored or withheld.
  bool is_whole() const { return is_whole_; }
  // For one from which the user has taken edits out.
  void LeaveOutHistory();

  // The repository and the checkout at this folder, even if the run has not changed them. Null if there is
  // none.
  std::pair<const History*, const RunCheckout*> FindCheckout(const fs::path& top);

  // For people: the commits and refs, and then what is left out.
  std::vector<std::string> HistoryNotes() const;
  std::vector<std::string> LeftOutNotes() const;

 private:
  void Select(const KeptTree& tree);
  void RemoveTracked(const KeptTree& tree, std::set<std::string>& ignored) const;
  std::set<std::string> FindIgnored(const KeptTree& tree, const std::vector<Edit>& edits) const;

  const KeptChanges* kept_;
  bool with_ignored_;
  Pathspecs pathspecs_;
  bool is_whole_;
  std::list<History> histories_;
  std::list<History> others_;  // Those that are left out, or have not changed.
  std::set<const History*> imported_;
  std::vector<Selection> selections_;
};

}  // namespace cordon::client
