#include "client/changes/carry_over.h"

#include <unistd.h>

#include <algorithm>

#include "client/journal/journal.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// An apply to a branch leaves the folder as it was.
bool HasTouchedFolder(const Ledger& ledger) {
  const auto is_branch = [](const auto& entry) { return entry.first.starts_with("branch/"); };
  return std::ranges::any_of(ledger.files, [](const auto& tree) { return !tree.second.empty(); }) ||
         std::ranges::any_of(ledger.git,
                             [&](const auto& git) { return !std::ranges::all_of(git.second, is_branch); });
}

// Whether the run has moved a branch, a tag, its stash or its HEAD to a commit that no apply has taken.
bool HasOwnCommits(const KeptTree& tree, const Ledger& ledger) {
  std::set<std::string_view> taken;
  for (const auto& [git_dir, values] : ledger.git) {
    for (const auto& [name, value] : values) taken.insert(value);
  }
  return std::ranges::any_of(tree.after().versions(), [&](const auto& entry) {
    const std::string path = "/" + entry.first;
    if (!tree.IsGitPath(entry.first) || !entry.second.state.HasContent() || path.contains("/logs/") ||
        path.contains("/refs/remotes/") ||
        !MatchesAnyGlob(
            {"*/refs/heads/*", "*/refs/tags/*", "*/refs/stash", "*/packed-refs", "*/reftable/*", "*/HEAD"},
            path))
      return false;
    const std::string value(Trim(tree.after().SmallText(entry.first, kKiB)));
    return !value.starts_with("ref: ") && (value.empty() || !taken.contains(value));
  });
}

Change ChangeFor(const FileStep& step, uint64_t offset) {
  return {.path = step.path,
          .after = step.to.state,
          .offset = offset,
          .modified_ns = step.edit ? step.edit->modified_ns : 0,
          .link_group = step.edit ? step.edit->link_group : 0};
}

}  // namespace

CarryOver::CarryOver(const Instance& instance, const Environment& environment, StoredRun run, bool update)
    : kept_(instance, environment, std::move(run), false),
      has_new_base_(update || HasTouchedFolder(kept_.ledger())) {
  TakeAll();
}

CarryOver::CarryOver(const Instance& instance, const Environment& environment, std::vector<Fd> files)
    : kept_(instance, environment, std::move(files)), has_new_base_(false) {
  TakeAll();
}

void CarryOver::TakeAll() {
  for (const KeptTree& tree : kept_.trees()) {
    has_new_base_ ? TakeMerged(tree) : TakeAsItIs(tree);
    if (tree.damaged().empty()) continue;
    is_whole_ = false;
    kept_.environment().Notify(
        fmt::format("the run's changes to {} were lost with its disk", FirstFew(tree.damaged(), 5)));
  }
}

void CarryOver::TakeAsItIs(const KeptTree& tree) {
  std::map<std::string_view, const Edit*> edits;
  for (const Edit& edit : tree.edits()) edits[edit.path] = &edit;
  std::vector<FileStep>& steps = steps_[tree.tree().path];
  for (const auto& [path, version] : tree.after().versions())
    steps.push_back({.path = path, .to = version, .edit = edits[path]});
}

void CarryOver::TakeMerged(const KeptTree& tree) {
  if (HasOwnCommits(tree, kept_.ledger()) && kept_.run().work.applied != kept_.fingerprint()) {
    Fail(Code::kConflict,
         "the run has commits that your folder has not; `cordon apply {}` merges them, and it can then go on "
         "from there",
         kept_.run().id);
  }
  FileMerge merge = MergeFiles(kept_.environment(), tree, tree.edits());
  steps_[tree.tree().path] = std::move(merge.steps);
  if (merge.conflicts.empty()) return;
  is_whole_ = false;
  std::vector<std::string> paths;
  paths.reserve(merge.conflicts.size());
  for (const auto& [path, why] : merge.conflicts) paths.push_back(path);
  kept_.environment().Notify(fmt::format(
      "you and the run both changed {}; look there for conflict markers, or for one side's version alone; "
      "`cordon diff {}` still shows the run's",
      FirstFew(paths, 5), kept_.run().id));
}

const Tree* CarryOver::BaseOf(const std::string& path) const {
  const auto tree =
      std::ranges::find_if(kept_.trees(), [&](const KeptTree& kept) { return kept.tree().path == path; });
  if (has_new_base_ || tree == kept_.trees().end()) return nullptr;
  tree->folder();  // It throws if another has taken the folder's place.
  return &tree->tree();
}

std::vector<Fd> CarryOver::WriteFor(const std::vector<Share>& shares) const {
  for (const auto& [path, steps] : steps_) {
    const auto has_it = [&](const Share& share) {
      return share.tree.path == path && !share.tree.layers.empty();
    };
    if (!steps.empty() && std::ranges::none_of(shares, has_it))
      Fail("the run has changes to {}, so that must stay a copy-on-write folder of it", path);
  }
  std::vector<Fd> files;
  if (std::ranges::all_of(steps_, [](const auto& tree) { return tree.second.empty(); })) return files;
  while (files.size() < 2) files.push_back(Open(kept_.project().path(), O_TMPFILE | O_RDWR, 0600));

  Changes all;
  uint64_t end = 0;
  for (const Share& share : shares) {
    if (share.tree.layers.empty()) continue;
    std::vector<Change>& changes = all.trees.emplace_back(share.tree).changes;
    if (!steps_.contains(share.tree.path)) continue;
    const Folder folder(share.tree.path);
    for (const FileStep& step : steps_.at(share.tree.path)) {
      // Or the run would seem to take back what the user has just written.
      if (has_new_base_ && step.from.HasContent() && StampOf(folder.Status(step.path)) != step.stamp)
        Fail(Code::kConflict, "{} changed while the run was being resumed; try again", step.path);
      changes.push_back(ChangeFor(step, end));
      if (!step.to.state.HasContent()) continue;
      CopyExtent(step.to.Read(step.path).extent, *files[1], end);
      end += step.to.state.size;
    }
  }
  Check(ftruncate(*files[1], static_cast<off_t>(end)), "copy the run's changes");
  WriteAll(*files[0], all.Serialize(), "the run's changes");
  return files;
}

void CarryOver::Supersede(const StoredRun& earlier) const {
  if (is_whole_ && !kept_.trees().empty()) MarkRunApplied(kept_.instance(), earlier.id, kept_.fingerprint());
}

}  // namespace cordon::client
