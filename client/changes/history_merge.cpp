#include "client/changes/history_merge.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

constexpr std::string_view kHeads = "refs/heads/";

// As the user, if git knows who that is.
std::string CommitAsUser(const History& history, const std::string& tree,
                         const std::vector<std::string>& parents, const std::string& message) {
  Git git = history.checked().git();
  const std::string identity =
      history.users() ? history.users()->ForQueries().AskLine({"var", "GIT_COMMITTER_IDENT"}) : "";
  if (const size_t start = identity.find(" <"); start != std::string::npos) {
    git = git.WithSetting("user.name", identity.substr(0, start))
              .WithSetting("user.email", identity.substr(start + 2, identity.find('>') - start - 2));
  }
  Git::Words words = {"commit-tree", tree, "-m", message};
  for (const std::string& parent : parents) {
    if (!parent.empty()) words.insert(words.end(), {"-p", parent});
  }
  return git.RunLine(words);
}

// Git cannot have both a and a/b.
std::string ClashingRef(const Refs& refs, const std::string& name) {
  for (std::string above = ParentOf(name); !above.empty(); above = ParentOf(above)) {
    if (refs.contains(above)) return above;
  }
  const auto next = refs.lower_bound(name + "/");
  return next != refs.end() && IsAtOrBelow(next->first, name) ? next->first : "";
}

std::set<std::string> ChangedPaths(const Entries& before, const Entries& after) {
  std::vector<std::pair<std::string, std::string>> unmatched;
  std::ranges::set_symmetric_difference(before, after, std::back_inserter(unmatched));
  std::set<std::string> paths;
  for (const auto& [path, entry] : unmatched) paths.insert(path);
  return paths;
}

// The user's checkout, and whether it takes the run's HEAD and index.
struct UsersCheckout {
  const RunCheckout* run;
  Head head;
  Entries index;
  bool is_untouched = false;  // As the run found it.
  bool follows = false;
};

class HistoryMerger {
 public:
  explicit HistoryMerger(const History& history) : history_(&history), refs_(history.users_refs()) {
    result_.history = &history;
    result_.steps = {history.common(), !history.users() && history.is_new(), history.format().is_sha256};
  }

  HistoryMerge Merge() {
    for (const RunCheckout& checkout : history_->checkouts()) {
      if (checkout.has_changed) checkouts_.push_back(Read(checkout));
    }
    for (const RefMove& move : history_->moves()) MergeRef(move);
    for (const UsersCheckout& checkout : checkouts_) MergeCheckout(checkout);
    for (const Stash& stash : history_->stashes()) {
      if (std::ranges::count(result_.steps.stashes, stash.id, &Stash::id) == 0)
        result_.steps.stashes.push_back(stash);
      result_.tips.push_back(stash.id);
      result_.applied[history_->common()]["stash/" + stash.id] = stash.id;
    }
    return std::move(result_);
  }

 private:
  const ScratchRepository& scratch() const { return history_->checked(); }

  UsersCheckout Read(const RunCheckout& run) const {
    UsersCheckout ours{&run};
    if (history_->users()) {
      const Git git = Git::In(history_->kept().environment(), run.top);
      ours.head = Head::Of(git);
      ours.index = ParseEntries(git.Run({"ls-files", "--stage", "-z"}));
    }
    ours.is_untouched = (ours.head == run.before || (history_->is_new() && ours.head.commit.empty())) &&
                        ours.index == run.index_before;
    const bool is_busy = std::ranges::any_of(kOperationStates, [&](const char* name) {
      return StatusAt(AT_FDCWD, run.git_dir / name).has_value();
    });
    const bool is_on_its_branch = !run.after.branch.empty() && ours.head.branch == run.after.branch;
    const auto elsewhere = history_->checked_out().find(run.after.branch);
    ours.follows = (ours.is_untouched || (!is_busy && (is_on_its_branch || ours.head == run.before))) &&
                   (elsewhere == history_->checked_out().end() || elsewhere->second == run.top);
    return ours;
  }

  void SetRef(const std::string& name, const std::string& to) {
    if (ValueOf(refs_, name) == to) return;
    result_.steps.refs.push_back({name, ValueOf(refs_, name), to});
    result_.tips.push_back(to);
    refs_[name] = to;
  }

  // So that the run's commits are within reach, though they cannot have their own name.
  void SaveUnderRunName(const std::string& name, const std::string& to) {
    const size_t kind = name.starts_with("refs/") ? name.find('/', 5) + 1 : 0;
    std::string aside = fmt::format("{}cordon/{}/{}", kind > 0 ? name.substr(0, kind) : kHeads,
                                    history_->kept().run().id, name.substr(kind));
    // The user may have worked on the one from an earlier apply.
    while (refs_.contains(aside) && refs_.at(aside) != to) aside += "-" + to.substr(0, 7);
    SetRef(aside, to);
    result_.notes.push_back(
        fmt::format("git: the run's {}{} is kept as {}", history_->Prefix(), name, aside));
  }

  void Conflict(const RefMove& move, std::string why) {
    result_.conflicts[history_->Prefix() + move.name] = std::move(why);
    diverted_.insert(move.name);
    SaveUnderRunName(move.name, move.to);
  }

  void MergeRef(const RefMove& move) {
    result_.applied[history_->common()][move.name] = move.to;
    const std::string ours = ValueOf(refs_, move.name);
    const bool is_branch = move.name.starts_with(kHeads);
    const bool is_untouched = ours == move.from && (history_->has_base() || ours.empty());
    if (ours == move.to ||
        (is_branch && !is_untouched && !ours.empty() && history_->IsAncestor(move.to, ours)))
      return;

    const auto follows = [&](const UsersCheckout& checkout) {
      return checkout.follows &&
             (checkout.head.branch == move.name || checkout.run->after.branch == move.name);
    };
    if (const std::string clash = ClashingRef(refs_, move.name); !clash.empty()) {
      Conflict(move, "it cannot stand beside your " + clash);
    } else if (history_->checked_out().contains(move.name) && std::ranges::none_of(checkouts_, follows)) {
      MergeBesideCheckout(move);
    } else if (is_untouched || ours.empty() || (is_branch && history_->IsAncestor(ours, move.to))) {
      if (!ours.empty() && !(is_branch && history_->IsAncestor(ours, move.to))) {
        result_.notes.push_back(fmt::format("git: {}{} was rewound or rewritten; it was at {}",
                                            history_->Prefix(), move.name, ours));
      }
      SetRef(move.name, move.to);
    } else if (!is_branch) {
      Conflict(move, "you and the run both set it");
    } else {
      MergeBranch(move, ours);
    }
  }

  // Moving a branch under a work tree that does not move with it would show as the reverse of the run's work.
  void MergeBesideCheckout(const RefMove& move) {
    const fs::path& top = history_->checked_out().at(move.name);
    const auto is_ours = [&](const RunCheckout& checkout) { return checkout.top == top; };
    if (std::ranges::any_of(history_->checkouts(), is_ours)) {
      Conflict(
          move,
          "you have it checked out, and have switched, or begun a merge or a rebase, or the run left it");
    } else {
      diverted_.insert(move.name);
      SaveUnderRunName(move.name, move.to);
    }
  }

  void MergeBranch(const RefMove& move, const std::string& ours) {
    const fs::path work_tree = history_->checkouts().empty() ? fs::path() : history_->checkouts().front().top;
    const auto merged = scratch().MergeCommits(ours, move.to, work_tree);
    if (!merged.conflicts.empty()) {
      Conflict(move, "your commits and the run's conflict in " +
                         FirstFew({merged.conflicts.begin(), merged.conflicts.end()}, 5));
      return;
    }
    const StoredRun& run = history_->kept().run();
    SetRef(move.name, CommitAsUser(*history_, merged.tree, {ours, move.to},
                                   fmt::format("Merge run {} into {}", run.name.empty() ? run.id : run.name,
                                               move.name.substr(kHeads.size()))));
    result_.notes.push_back(
        fmt::format("git: {}{} gets a merge of your commits and the run's", history_->Prefix(), move.name));
  }

  void MergeCheckout(const UsersCheckout& ours) {
    const RunCheckout& run = *ours.run;
    auto& applied = result_.applied[run.git_dir];
    applied["HEAD"] = run.after.branch + " " + run.after.commit;
    const std::set<std::string> moved = ChangedPaths(run.index_before, run.index_after);
    for (const std::string& path : moved) applied["index/" + path] = ValueOf(run.index_after, path);

    const std::string commit = run.after.branch.empty() ? run.after.commit : ValueOf(refs_, run.after.branch);
    if (!ours.follows || diverted_.contains(run.after.branch) ||
        (commit.empty() && !run.after.commit.empty())) {
      if (run.after.branch.empty() && run.after.commit != run.before.commit)
        SaveUnderRunName("HEAD", run.after.commit);
      result_.notes.push_back(fmt::format(
          "git: your checkout in {} stays as it is, so the run's files are uncommitted changes there",
          run.top.native()));
      return;
    }
    if (run.after.branch.empty()) result_.tips.push_back(commit);
    if (ours.head.branch.empty() && !ours.head.commit.empty() && !commit.empty() &&
        !history_->IsAncestor(ours.head.commit, commit))
      result_.notes.push_back("git: your detached HEAD was at " + ours.head.commit);

    CheckoutSteps steps{run.top, ours.head.Target(), run.after.Target()};
    const bool is_sparse =
        history_->users() && Git::In(history_->kept().environment(), run.top)
                                     .AskLine({"config", "--bool", "core.sparseCheckout"}) == "true";
    for (const auto& [path, entry] : MergeIndex(ours, commit, moved)) {
      if (entry == ValueOf(ours.index, path)) continue;
      steps.index.push_back({path, ValueOf(ours.index, path), entry});
      if (!entry.empty() && !entry.starts_with("160000")) result_.blobs.push_back(entry.substr(7));
      if (is_sparse && !IsInRunsFiles(run.top / path)) steps.sparse.push_back(path);
    }
    if (ours.is_untouched) FinishOperations(run);
    if (!steps.index.empty() || steps.head_from != steps.head_to)
      result_.steps.checkouts.push_back(std::move(steps));
  }

  bool IsInRunsFiles(const fs::path& path) const {
    return std::ranges::any_of(history_->kept().trees(), [&](const KeptTree& tree) {
      const auto below = RelativeTo(tree.tree().path, path);
      return below && (tree.after().Peek(*below).Exists() || tree.before().Peek(*below).Exists());
    });
  }

  // Returns the new entries of the user's index.
  Entries MergeIndex(const UsersCheckout& ours, const std::string& commit,
                     const std::set<std::string>& moved) {
    const RunCheckout& run = *ours.run;
    Entries merged;
    if (ours.is_untouched && commit == run.after.commit) {
      for (const std::string& path : moved) merged[path] = ValueOf(run.index_after, path);
      return merged;
    }
    std::array<Entries, 3> both_changed;
    const auto merge = [&](const std::string& path, const std::string& base, const std::string& theirs) {
      const std::string now = ValueOf(ours.index, path);
      if (now == base || now == theirs) {
        merged[path] = theirs;
        return;
      }
      for (size_t side = 0; const std::string& entry : {base, now, theirs}) {
        if (!entry.empty() && !entry.contains(',')) both_changed.at(side)[path] = entry;
        ++side;
      }
    };
    // Where neither side has staged anything, the index follows HEAD.
    const auto committed = scratch().Compare(ours.head.commit, commit);
    for (const auto& [path, entries] : committed) {
      const bool is_plain = ValueOf(ours.index, path) == entries.first && !run.staged.contains(path);
      if (is_plain || !moved.contains(path)) {
        merge(path, entries.first, entries.second);
      } else {
        merge(path, ValueOf(run.index_before, path), ValueOf(run.index_after, path));
      }
    }
    for (const std::string& path : moved) {
      if (!committed.contains(path) && run.staged.contains(path))
        merge(path, ValueOf(run.index_before, path), ValueOf(run.index_after, path));
    }
    if (!both_changed[1].empty() || !both_changed[2].empty()) MergeEntries(both_changed, run.top, merged);
    return merged;
  }

  // `sides` are the base's entries, the user's and the run's.
  void MergeEntries(const std::array<Entries, 3>& sides, const fs::path& top, Entries& merged) {
    const std::string own = scratch().WriteTree(sides[1]);
    const auto result =
        scratch().MergeTrees(scratch().WriteTree(sides[0]), own, scratch().WriteTree(sides[2]), top);
    for (const auto& [path, entries] : scratch().Compare(own, result.tree)) {
      if (!result.conflicts.contains(path)) merged[path] = entries.second;
    }
    for (const std::string& path : result.conflicts)
      result_.conflicts[path + " in the index"] = "you and the run both staged or committed changes to it";
  }

  // Or the user's next commit would conclude the merge again.
  void FinishOperations(const RunCheckout& run) {
    static const std::vector<std::string> kStates = {
        "AUTO_MERGE", "CHERRY_PICK_HEAD", "MERGE_*", "REBASE_HEAD", "REVERT_HEAD", "rebase-*", "sequencer*"};
    const KeptTree& tree = history_->tree();
    // The user's edits that a rebase has put aside are nowhere else.
    for (const char* autostash : {"rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"}) {
      const std::string path = Below(run.own, autostash);
      if (const std::string id(Trim(tree.ours().SmallText(path, 128)));
          !id.empty() && !tree.after().Peek(path).Exists())
        result_.steps.stashes.push_back({id, "autostash"});
    }
    for (const auto& [path, after] : tree.after().versions()) {
      if (after.state.Exists() || !IsAtOrBelow(ParentOf(path), run.own)) continue;
      if (!MatchesAnyGlob(kStates, path.substr(run.own.empty() ? 0 : run.own.size() + 1))) continue;
      if (Version before = tree.start().At(path); before.state.IsSame(tree.ours().At(path).state))
        result_.stale_state.push_back({path, std::move(before)});
    }
  }

  const History* history_;
  Refs refs_;                       // The user's, with the steps so far.
  std::set<std::string> diverted_;  // The run's refs that the user's do not follow.
  std::vector<UsersCheckout> checkouts_;
  HistoryMerge result_;
};

// Returns the tree of `parent` with the edits, as `git add` would store them with the user's filters.
std::string TreeWithEdits(const History& history, const fs::path& top, const KeptTree& tree,
                          const std::vector<const Edit*>& edits, const std::string& parent) {
  const Environment& environment = history.kept().environment();
  const TemporaryFolder files(environment);
  const size_t skipped = top == tree.tree().path ? 0 : top.native().size() - tree.tree().path.size();
  std::array<std::string, 2> paths;  // Those that have gone, and the rest.
  for (const Edit* edit : edits) {
    const std::string path = edit->path.substr(skipped);
    const Version& version = edit->after;
    paths.at(version.state.HasContent() ? 1 : 0) += path + '\0';
    if (!version.state.HasContent()) continue;
    const Fd file = files.Create(path, version.state.Permissions() | S_IRUSR);
    if (S_ISLNK(version.state.mode)) {
      fs::remove(files.path() / path);
      fs::create_symlink(version.Text(path), files.path() / path);
    } else {
      CopyExtent(version.Read(path).extent, *file, 0);
      Check(ftruncate(*file, static_cast<off_t>(version.state.size)), "copy {}", path);
    }
  }

  Git git = history.checked()
                .git()
                .WithVariable("GIT_INDEX_FILE", history.checked().path() / ("index-" + RandomHex(4)))
                .WithWorkTree(files.path());
  // Git reads a .gitattributes from the index if the folder has none. Root runs no one else's filter.
  if (!history.users()->IsAnotherUser() && (geteuid() != 0 || StatusOf(tree.folder().fd()).st_uid == 0)) {
    const std::string settings = history.users()
                                     ->ForQueries()
                                     .Ask({"config", "--null", "--get-regexp",
                                           R"(^(filter\.|core\.(autocrlf|eol|filemode|attributesfile)$))"})
                                     .value_or("");
    for (const std::string_view setting : Items(settings)) {
      const size_t end = setting.find('\n');
      const std::string key(setting.substr(0, end));
      std::string value(end == std::string_view::npos ? "true" : setting.substr(end + 1));
      // A filter starts in the user's own folder. Among the run's files, `python -m` would import those.
      if (!value.empty() && (key.ends_with(".clean") || key.ends_with(".process")))
        value.insert(0, "cd \"$CORDON_CHECKOUT\" && ");
      git = git.WithSetting(key, value).WithVariable("CORDON_CHECKOUT", top);
    }
  }
  git.Run({"read-tree", parent.empty() ? "--empty" : parent});
  git.Run({"update-index", "--force-remove", "-z", "--stdin"}, paths[0]);
  git.Run({"update-index", "--add", "--replace", "-z", "--stdin"}, paths[1]);
  return git.RunLine({"write-tree", "--missing-ok"});
}

}  // namespace

HistoryMerge MergeHistory(const History& history) { return HistoryMerger(history).Merge(); }

HistoryMerge PlanBranch(const History& history, const RunCheckout& checkout, const KeptTree& tree,
                        const std::vector<const Edit*>& edits, const std::string& name, bool with_commits) {
  const std::string ref = std::string(kHeads) + name;
  const std::string old = ValueOf(history.users_refs(), ref);
  const bool is_sound = with_commits && checkout.after != Head();
  std::string tip = (is_sound ? checkout.after : checkout.before).commit;
  const std::string files = TreeWithEdits(history, checkout.top, tree, edits, tip);
  const auto has_files = [&](const std::string& commit) {
    return !commit.empty() && history.checked().git().AskLine({"rev-parse", commit + "^{tree}"}) == files;
  };
  const bool is_ours = !old.empty() && history.Applied(history.common(), "branch/" + name) == old;
  if (is_ours && has_files(old) && (tip.empty() || history.IsAncestor(tip, old))) tip = old;
  const StoredRun& run = history.kept().run();
  if (!has_files(tip)) {
    tip = CommitAsUser(history, files, {tip},
                       fmt::format("Uncommitted work of run {}", run.name.empty() ? run.id : run.name));
  }

  if (const std::string clash = ClashingRef(history.users_refs(), ref); !clash.empty())
    Fail("the branch {} cannot stand beside your {}; choose another name", name, clash);
  if (tip != old &&
      (history.checked_out().contains(ref) || (!old.empty() && !is_ours && !history.IsAncestor(old, tip)))) {
    Fail("you already have a branch {}, which is checked out or has other commits; choose another name",
         name);
  }
  HistoryMerge merge{&history, {history.common(), false, history.format().is_sha256}, {tip}};
  if (tip != old) merge.steps.refs.push_back({ref, old, tip});
  merge.applied[history.common()]["branch/" + name] = tip;
  return merge;
}

}  // namespace cordon::client
