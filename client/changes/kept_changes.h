#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "client/changes/ledger.h"
#include "client/views/tree_view.h"
#include "client/workspace/project.h"
#include "common/base/owned.h"

namespace cordon::client {

// One of a run's copy-on-write folders, at each moment that matters.
class KeptTree : Immovable {
 public:
  KeptTree(TreeChanges changed, int contents, const std::map<std::string, AppliedFile>& applied,
           int applied_contents);

  const Tree& tree() const { return tree_; }
  bool HasFolder() const { return folder_.has_value(); }
  // Throws if the folder that the run had is no longer at its path.
  const Folder& folder() const;
  bool IsGitPath(const std::string& path) const { return tree_.is_repository || IsInGitDir(path); }

  const DiskView& base() const { return base_; }
  const TreeView& start() const { return start_; }
  // The start, with what has been applied since.
  const TreeView& before() const { return before_; }
  const PatchedView& after() const { return after_; }
  const TreeView& ours() const { return ours_; }

  // From `before` to `after`, outside git's folders. A folder comes before what it holds.
  const std::vector<Edit>& edits() const { return edits_; }
  const std::vector<std::string>& damaged() const { return damaged_; }

 private:
  Tree tree_;
  std::optional<Folder> folder_;
  DiskView ours_;
  DiskView base_;
  PatchedView start_{&base_};
  PatchedView before_{&start_};
  PatchedView after_{&start_};
  std::vector<Edit> edits_;
  std::vector<std::string> damaged_;
};

// A run's changes, as of now if it is live. Opening them blocks.
class KeptChanges : Immovable {
 public:
  enum class Moment : uint8_t {
    kNow,
    kShown,  // For a live run: the moment that NoteShown kept, if there is one.
  };

  // With `again`, nothing counts as applied.
  KeptChanges(Instance instance, Environment environment, StoredRun run, bool again,
              Moment moment = Moment::kNow);
  // A snapshot's, from its list and its contents, or from no files. Nothing of them counts as applied.
  KeptChanges(Instance instance, Environment environment, std::vector<Fd> files);

  // Keeps this moment of a live run, so that the next apply brings what the user saw and nothing newer.
  void NoteShown() const;
  void ForgetShown() const;
  bool is_as_shown() const { return is_as_shown_; }

  const Instance& instance() const { return instance_; }
  const Environment& environment() const { return environment_; }
  const StoredRun& run() const { return run_; }
  // None if the run changed nothing, or ran in place.
  const std::list<KeptTree>& trees() const { return trees_; }
  bool IsEmpty() const;
  const std::string& fingerprint() const { return fingerprint_; }

  int list_file() const { return *list_; }
  int contents_file() const { return *contents_; }

  // These need a tree.
  const Project& project() const { return project_.value(); }
  const Ledger& ledger() const { return ledger_; }
  // The same, even with `again`.
  Ledger StoredLedger() const;
  fs::path LedgerFile() const { return project().Applied() / (run_.id + ".json"); }
  fs::path LedgerContents() const { return project().Applied() / (run_.id + ".bin"); }
  // Whether another apply or an undo has come between.
  bool IsLedgerStale() const;

 private:
  void Read(std::vector<Fd> files, bool again);
  fs::path ShownFile(const char* part) const;
  std::vector<Fd> OpenShown() const;

  Instance instance_;
  Environment environment_;
  StoredRun run_;
  bool is_as_shown_ = false;
  Fd list_;
  Fd contents_;
  std::string fingerprint_;
  std::optional<Project> project_;
  std::string ledger_text_;
  Ledger ledger_;
  Fd ledger_contents_;
  std::list<KeptTree> trees_;
};

}  // namespace cordon::client
