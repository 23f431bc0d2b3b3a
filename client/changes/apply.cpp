#include "client/changes/apply.h"

#include <unistd.h>

#include <algorithm>

#include "client/changes/file_merge.h"
#include "client/changes/history_merge.h"
#include "client/journal/journal.h"
#include "client/views/blob_store.h"
#include "client/views/ignore_rules.h"
#include "client/workspace/protection.h"
#include "common/base/text.h"
#include "common/policy/git_names.h"
#include "common/protocol/document.h"

namespace cordon::client {
namespace {

struct TreeMerge {
  const Selection* selection;
  FileMerge files;
};

class Applier {
 public:
  Applier(Review& review, const ApplyOptions& options)
      : review_(&review), kept_(&review.kept()), options_(&options) {}

  ApplyResult Run() {
    for (const KeptTree& tree : kept_->trees()) tree.folder();
    lock_ = kept_->project().Lock();
    FinishInterrupted(environment(), kept_->project(), *lock_);
    if (kept_->IsLedgerStale())
      Fail(Code::kConflict, "another apply or undo of this run has come between; apply again");

    options_->branch.empty() ? PlanMerge() : PlanBranches();
    for (const TreeMerge& merge : trees_) Describe(merge);
    for (const HistoryMerge& merge : histories_) Describe(merge);
    if (kept_->is_as_shown()) {
      result_.notes.emplace_back(
          "this is the live run as your last `cordon diff` showed it; apply again for what is newer");
    }
    if (options_->is_dry_run || (!result_.conflicts.empty() && !options_->with_conflicts)) return result_;
    Execute();
    kept_->ForgetShown();
    result_.is_done = true;
    return result_;
  }

 private:
  const Environment& environment() const { return kept_->environment(); }

  void PlanMerge() {
    for (const History& history : review_->histories()) histories_.push_back(MergeHistory(history));
    for (const Selection& selection : review_->selections()) {
      TreeMerge& merge = trees_.emplace_back(&selection);
      merge.files = MergeFiles(environment(), *selection.tree, selection.edits);
      RefuseMovesToProtected(merge);
      for (const HistoryMerge& history : histories_) {
        for (const Edit& edit :
             &history.history->tree() == selection.tree ? history.stale_state : std::vector<Edit>()) {
          merge.files.steps.push_back(
              {edit.path, edit.before.state, StampOf(selection.tree->folder().Status(edit.path))});
        }
      }
      std::ranges::sort(merge.files.steps, {}, &FileStep::path);
    }
  }

  // The merge follows the user's moves, and so could carry an edit to a file that the review would have
  // withheld.
  void RefuseMovesToProtected(TreeMerge& merge) const {
    const Selection& selection = *merge.selection;
    Protection protection(environment(), selection.tree->tree().path, selection.tree->tree().protect);
    std::erase_if(merge.files.steps, [&](const FileStep& step) {
      if (step.to.state.IsFolder() ||
          std::ranges::binary_search(selection.edits, step.path, {}, &Edit::path) ||
          !protection.Protects(step.path))
        return false;
      merge.files.conflicts[step.path] =
          "the run changed a file that you have since moved here, where it is protected";
      return true;
    });
  }

  void PlanBranches() {
    if (!IsValidRef("refs/heads/" + options_->branch) || options_->branch.starts_with('-') ||
        options_->branch == "HEAD")
      Fail("\"{}\" cannot name a branch", options_->branch);
    for (const Selection& selection : review_->selections()) {
      const KeptTree& tree = *selection.tree;
      if (tree.tree().is_repository) continue;
      CheckoutFinder finder(tree.ours());
      std::map<fs::path, std::vector<const Edit*>> by_checkout;
      if (selection.prefix.empty() ||
          std::ranges::count(review_->histories(), &tree,
                             [](const History& history) { return &history.tree(); }) > 0)
        by_checkout[tree.tree().path];
      for (const Edit& edit : selection.edits) {
        if (!edit.IsFolderOnly()) by_checkout[Below(tree.tree().path, finder.Of(edit.path))].push_back(&edit);
      }
      for (const auto& [top, edits] : by_checkout) {
        const auto [history, checkout] = review_->FindCheckout(top);
        if (!history || !history->users())
          Fail("--branch needs a repository, and {} is not the top of one; apply without it", top.native());
        histories_.push_back(
            PlanBranch(*history, *checkout, tree, edits, options_->branch, review_->is_whole()));
      }
    }
  }

  void Describe(const TreeMerge& merge) {
    const std::string& prefix = merge.selection->prefix;
    for (const FileStep& step : merge.files.steps) {
      if (merge.selection->tree->IsGitPath(step.path) ||
          (!step.from.HasContent() && !step.to.state.HasContent()))
        continue;
      const char* change = step.from.HasContent() ? "modified" : "added";
      result_.files[prefix + step.path] = step.to.state.HasContent() ? change : "deleted";
    }
    for (const auto& [path, why] : merge.files.conflicts) result_.conflicts[prefix + path] = why;
    if (merge.files.hidden_kept.empty()) return;
    result_.notes.push_back("kept, as the run could not see them, though it removed their folders: " +
                            FirstFew(merge.files.hidden_kept, 10));
  }

  void Describe(const HistoryMerge& merge) {
    const std::string prefix = merge.history->Prefix();
    for (const RefMove& move : merge.steps.refs) result_.refs[prefix + move.name] = move.to;
    for (const Stash& stash : merge.steps.stashes) result_.refs[prefix + "refs/stash"] = stash.id;
    for (const CheckoutSteps& checkout : merge.steps.checkouts) {
      if (checkout.head_from != checkout.head_to) result_.refs[prefix + "HEAD"] = checkout.head_to;
    }
    result_.changes_git = result_.changes_git || !merge.steps.empty();
    result_.conflicts.insert(merge.conflicts.begin(), merge.conflicts.end());
    std::ranges::copy(merge.notes, std::back_inserter(result_.notes));
  }

  void Execute() {
    Journal journal{kept_->run().id, kept_->run().work.applied};
    std::vector<const std::vector<FileStep>*> steps;
    for (const TreeMerge& merge : trees_) {
      if (merge.files.steps.empty()) continue;
      journal.trees.push_back(TreeSwap::Plan(merge.selection->tree->tree().path,
                                             merge.selection->tree->folder(), merge.files.steps));
      steps.push_back(&merge.files.steps);
    }
    for (const HistoryMerge& merge : histories_) {
      if (!merge.steps.empty()) journal.repositories.push_back(merge.steps);
    }
    const auto each_tree = [&](void (TreeSwap::*stage)(const std::vector<FileStep>&) const) {
      for (size_t index = 0; index < steps.size(); ++index) (journal.trees[index].*stage)(*steps[index]);
    };
    // What needs space comes first.
    const auto work = [&] {
      each_tree(&TreeSwap::Stage);
      WriteLedger();
      CopyObjects(false);
      each_tree(&TreeSwap::Swap);
      CopyObjects(true);
      for (const RepositorySteps& repository : journal.repositories)
        repository.Take(environment(), *lock_, "cordon apply " + journal.run);
      each_tree(&TreeSwap::SetTimes);
    };
    // An apply that does nothing leaves the last one to `undo`.
    journal.trees.empty() && journal.repositories.empty() && result_.conflicts.empty()
        ? WriteLedger()
        : Transact(environment(), kept_->project(), *lock_, journal, work);
    MarkRunApplied(kept_->instance(), journal.run, IsComplete() ? kept_->fingerprint() : "");
  }

  // A new repository can be made only once its folder is there.
  void CopyObjects(bool to_new) const {
    for (const HistoryMerge& merge : histories_) {
      if (!merge.steps.empty() && merge.steps.creates == to_new)
        merge.history->CopyObjects(merge.steps.Open(environment(), *lock_), merge.tips, merge.blobs);
    }
  }

  // Whether the user now has all that a plain apply brings, so that `prune` may remove the run.
  bool IsComplete() const {
    if (kept_->run().work.applied == kept_->fingerprint()) return true;
    const auto is_sound = [](const History& history) { return history.refused().empty(); };
    // A branch has only the checked-out commits.
    const auto is_on_branch = [&](const History& history) {
      return options_->branch.empty() ||
             (history.stashes().empty() && std::ranges::all_of(history.moves(), [&](const RefMove& move) {
                return std::ranges::any_of(histories_, [&](const HistoryMerge& merge) {
                  return merge.history == &history && history.IsAncestor(move.to, merge.tips.front());
                });
              }));
    };
    // Ignored files are mostly built from the rest, unless they are all that the run made.
    const auto& selections = review_->selections();
    const bool brings_nothing =
        result_.files.empty() && !result_.changes_git &&
        std::ranges::all_of(kept_->ledger().files, [](const auto& tree) { return tree.second.empty(); });
    const auto leaves_work = [&](const Selection& selection) {
      return !selection.withheld.empty() || (brings_nothing && !selection.ignored.empty());
    };
    return review_->is_whole() && result_.conflicts.empty() &&
           std::ranges::none_of(selections, leaves_work) &&
           std::ranges::all_of(review_->histories(), is_sound) &&
           std::ranges::all_of(review_->histories(), is_on_branch) &&
           std::ranges::all_of(kept_->trees(), [](const KeptTree& tree) { return tree.damaged().empty(); });
  }

  void WriteLedger() const {
    Ledger ledger = options_->branch.empty() ? kept_->ledger() : kept_->StoredLedger();
    const Fd contents = Open(kept_->LedgerContents(), O_WRONLY | O_CREAT, 0600);
    uint64_t end = StatusOf(*contents).st_size;
    std::map<std::string, uint64_t> offsets;
    for (const TreeMerge& merge : trees_) {
      const KeptTree& tree = *merge.selection->tree;
      for (const Edit& edit : merge.selection->edits) {
        if (!HasLanded(merge, edit)) continue;
        AppliedFile& file =
            ledger.files[tree.tree().path][edit.path] = {edit.after.state, std::nullopt, edit.source};
        // A later version is merged against this one.
        const bool may_change =
            kept_->run().is_live || !tree.after().Peek(edit.path).HasSameContent(file.state);
        if (!file.state.HasContent() || !may_change || !edit.source.empty() || file.state.size > kLargestBlob)
          continue;
        const auto [stored, is_new] = offsets.try_emplace(file.state.checksum, end);
        file.offset = stored->second;
        if (is_new)
          CopyExtent(edit.after.Read(edit.path).extent, *contents, std::exchange(end, end + file.state.size));
      }
    }
    Check(ftruncate(*contents, static_cast<off_t>(end)), "note what is applied");
    for (const HistoryMerge& merge : histories_) {
      for (const auto& [git_dir, values] : merge.applied) {
        for (const auto& [key, value] : values) ledger.git[git_dir][key] = value;
      }
    }
    StoreFile(kept_->LedgerFile(), Serialized(ledger));
  }

  // A conflict that could have no markers is offered again, and so is all that lies below it.
  static bool HasLanded(const TreeMerge& merge, const Edit& edit) {
    for (std::string path = edit.path; !merge.files.conflicts.empty() && !path.empty();
         path = ParentOf(path)) {
      if (merge.files.conflicts.contains(path))
        return path == edit.path && std::ranges::binary_search(merge.files.steps, path, {}, &FileStep::path);
    }
    return true;
  }

  Review* review_;
  const KeptChanges* kept_;
  const ApplyOptions* options_;
  Fd lock_;
  std::vector<TreeMerge> trees_;
  std::vector<HistoryMerge> histories_;
  ApplyResult result_;
};

}  // namespace

ApplyResult Apply(Review& review, const ApplyOptions& options) {
  return review.kept().trees().empty() ? ApplyResult{.is_done = !options.is_dry_run}
                                       : Applier(review, options).Run();
}

}  // namespace cordon::client
