#include "client/changes/file_merge.h"

#include <algorithm>
#include <ranges>

#include "client/views/blob_store.h"
#include "client/views/ignore_rules.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

FileState AsFile(const FileState& state) { return state.HasContent() ? state : FileState(); }

// Each bit is the run's if the run changed it, and otherwise the user's.
uint32_t MergeModes(const FileState& before, const FileState& ours, const FileState& after) {
  const uint32_t type = after.mode & S_IFMT;
  if ((ours.mode & S_IFMT) != type || S_ISLNK(type)) return type | after.Permissions();
  const uint32_t changed = (before.mode & S_IFMT) == type ? before.Permissions() ^ after.Permissions() : 0;
  return type | (ours.Permissions() & ~changed) | (after.Permissions() & changed);
}

class Merger {
 public:
  Merger(const Environment& environment, const KeptTree& tree, const std::vector<Edit>& edits)
      : environment_(&environment),
        tree_(&tree),
        theirs_(&tree.before()),
        masked_(tree.tree().masked.begin(), tree.tree().masked.end()) {
    for (const Edit& edit : edits) {
      edits_[edit.path] = &edit;
      theirs_.Set(edit.path, edit.after);
      for (std::string above = ParentOf(edit.path); !above.empty() && above_.insert(above).second;)
        above = ParentOf(above);
    }
  }

  FileMerge Merge() {
    for (const auto& [path, edit] : edits_) {
      if (!edit->IsFolderOnly()) MergeAlone(*edit);
    }
    CheckVanishedFolders();
    if (needs_git_) MergeWithGit();
    RemoveFolders();
    MakeFolders();
    for (auto& [path, to] : target_) {
      const auto& [ours, stamp] = Ours(path);
      if (ours.state.IsSame(to.state)) continue;
      const auto edit = edits_.find(path);
      const bool is_theirs = edit != edits_.end() && edit->second->after.state.IsSame(to.state);
      result_.steps.push_back({path, ours.state, stamp, std::move(to), is_theirs ? edit->second : nullptr});
    }
    return std::move(result_);
  }

 private:
  // The stamp comes first, so that a write during the reading changes it.
  const std::pair<Version, std::string>& Ours(const std::string& path) {
    const auto [known, is_new] = ours_.try_emplace(path);
    if (is_new) {
      const auto status = tree_->folder().Status(path);
      known->second = {status ? tree_->ours().At(path) : Version(), StampOf(status)};
      if (status && !known->second.first.state.Exists())
        known->second.first.state.mode = S_IFREG;  // A socket equals nothing.
    }
    return known->second;
  }

  // Settles a file that needs no merging, or notes that git must.
  void MergeAlone(const Edit& edit) {
    const Version& ours = Ours(edit.path).first;
    const FileState before = AsFile(edit.before.state);
    const FileState after = AsFile(edit.after.state);
    const FileState now = AsFile(ours.state);
    const auto take = [&](Version version) {
      version.state.mode = MergeModes(before, now, after);
      target_[edit.path] = after.Exists() ? std::move(version) : Version();
    };
    if (!edit.contested && now.HasSameContent(before)) {
      take(edit.after);
    } else if (after.Exists() && now.Exists() &&
               (now.HasSameContent(after) ||
                (before.HasSameContent(after) && S_ISREG(now.mode) && S_ISREG(after.mode)))) {
      take(ours);
    } else if (edit.contested || (before.Exists() && before.size <= kLargestBlob && !edit.before.TryRead())) {
      if (!now.Exists() && !after.Exists()) return;
      unbased_.insert(edit.path);
      needs_git_ = true;
      result_.conflicts[edit.path] =
          "it was changed outside the run, and the version that the run started from is not known";
    } else {
      needs_git_ = true;
      needs_moves_ = needs_moves_ || !now.Exists();
    }
  }

  // Git knows a folder only by its files, and one that has lost them all may have been moved.
  void CheckVanishedFolders() {
    std::string emptied;
    std::vector<std::string> added;
    for (const std::string& folder : above_) {
      if (tree_->IsGitPath(folder) || (!emptied.empty() && IsAtOrBelow(folder, emptied))) continue;
      const bool is_in_ours = tree_->ours().HasFiles(folder);
      if ((is_in_ours && theirs_.HasFiles(folder)) || !tree_->before().HasFiles(folder)) continue;
      if (!is_in_ours) needs_git_ = needs_moves_ = true;
      if (theirs_.HasFiles(folder)) continue;
      emptied = folder;
      tree_->ours().ForEachFile(folder, [&](const std::string& path) {
        if (!tree_->before().Peek(path).Exists() && !IsMasked(path)) added.push_back(path);
      });
    }
    const auto ignored = MatchIgnoreRules(*environment_, tree_->tree().path, tree_->ours(), added);
    for (const std::string& path : added) {
      if (!ignored.contains(path))
        result_.conflicts[path] = "you have put it in a folder that the run removed";
    }
  }

  bool IsMasked(std::string path) const {
    while (!path.empty() && !masked_.contains(path)) path = ParentOf(path);
    return !path.empty();
  }

  // What the user has removed and added, which git may find to be moves.
  void FindMoves(const std::string& folder, std::vector<std::string>& removed,
                 std::vector<std::string>& added) const {
    auto before = tree_->before().List(folder);
    for (const auto& [name, type] : tree_->ours().List(folder)) {
      const std::string path = Below(folder, name);
      const auto old = before.find(name);
      const bool is_kept = old != before.end() && (old->second == S_IFDIR) == (type == S_IFDIR);
      if (is_kept) before.erase(old);
      if (IsInGitDir(name) || masked_.contains(path) || (is_kept && tree_->base().IsLive(path))) continue;
      if (!is_kept) added.push_back(type == S_IFDIR ? path + "/" : path);
      if (is_kept && type == S_IFDIR) FindMoves(path, removed, added);
    }
    for (const auto& [name, type] : before) {
      const std::string path = Below(folder, name);
      if (type != S_IFDIR) removed.push_back(path);
      tree_->before().ForEachFile(path, [&](const std::string& below) { removed.push_back(below); });
    }
  }

  void AddUsersMoves(Files& base, Files& ours, Files& theirs) {
    std::vector<std::string> removed;
    std::vector<std::string> added;
    FindMoves("", removed, added);
    for (const std::string& path : removed) {
      if (edits_.contains(path) || IsInGitDir(path) || IsMasked(path)) continue;
      if (Version version = tree_->before().At(path); version.state.HasContent() && version.TryRead())
        base[path] = theirs[path] = std::move(version);
    }
    const auto add = [&](const std::string& path) {
      if (!IsInGitDir(path) && Ours(path).first.state.HasContent()) ours[path] = Ours(path).first;
    };
    const auto ignored = MatchIgnoreRules(*environment_, tree_->tree().path, tree_->ours(), added);
    for (const std::string& path : added) {
      if (ignored.contains(path)) continue;
      path.ends_with('/') ? tree_->ours().ForEachFile(path.substr(0, path.size() - 1), add) : add(path);
    }
  }

  // The trees have only the files that matter. So each folder that has others gets an empty file, lest git
  // take it for one that was moved.
  static void MarkFolders(const std::vector<std::pair<Files*, const TreeView*>>& sides) {
    std::set<std::string> folders;
    for (const auto& [files, view] : sides) {
      for (const auto& [path, version] : *files) {
        for (std::string above = ParentOf(path); !above.empty() && folders.insert(above).second;)
          above = ParentOf(above);
      }
    }
    const Version empty = Version::OfText(S_IFREG, "");
    for (const auto& [files, view] : sides) {
      for (const std::string& folder : folders) {
        if (view->HasFiles(folder)) (*files)[Below(folder, kOwnPrefix)] = empty;
      }
    }
  }

  void MergeWithGit() {
    Files base;
    Files ours;
    Files theirs;
    for (const auto& [path, edit] : edits_) {
      if (edit->IsFolderOnly() || tree_->IsGitPath(path)) continue;
      const Version& now = Ours(path).first;
      if (now.state.HasContent()) ours[path] = now;
      if (edit->after.state.HasContent()) theirs[path] = edit->after;
      if (edit->before.state.HasContent() && !unbased_.contains(path))
        base[path] = now.state.IsSame(edit->before.state) ? now : edit->before;
      if (edit->contested && !now.state.Exists()) base.erase(path);
      target_.erase(path);
    }
    if (needs_moves_) AddUsersMoves(base, ours, theirs);
    MarkFolders({{&base, &tree_->before()}, {&ours, &tree_->ours()}, {&theirs, &theirs_}});

    BlobStore store(*environment_);
    const auto ids = store.WriteTrees({&base, &ours, &theirs});
    const auto merged = store.scratch().MergeTrees(ids[0], ids[1], ids[2], tree_->tree().path);
    for (const std::string& path : merged.conflicts) {
      result_.conflicts.try_emplace(LastName(path) == kOwnPrefix ? ParentOf(path) : path,
                                    Describe(path, base, ours, theirs));
    }
    Entries changed;
    for (const auto& [path, entries] : store.scratch().Compare(ids[1], merged.tree)) {
      if (!LastName(path).starts_with(kOwnPrefix)) changed[path] = entries.second;
    }
    TakeMerged(store.Read(changed), ours);
  }

  static std::string Describe(const std::string& path, const Files& base, const Files& ours,
                              const Files& theirs) {
    if (ours.contains(path) && theirs.contains(path))
      return base.contains(path) ? "you and the run both changed it" : "you and the run both added it";
    if (!base.contains(path)) return "you and the run moved or replaced it, or its folder, in different ways";
    return ours.contains(path) ? "you changed it, and the run removed it"
                               : "the run changed it, and you removed or moved it";
  }

  // Git knows only whether a file is executable, so the other permissions are merged here.
  void TakeMerged(Files merged, const Files& ours) {
    for (const auto& [path, edit] : edits_) {
      if (S_ISREG(edit->after.state.mode) && ours.contains(path) && !result_.conflicts.contains(path))
        merged.try_emplace(path, ours.at(path));
    }
    for (auto& [path, version] : merged) {
      const FileState now = AsFile(Ours(path).first.state);
      if (now.Exists() && !ours.contains(path)) {
        result_.conflicts[path] = "the merge would replace it";
        continue;
      }
      const auto edit = edits_.find(path);
      if (S_ISREG(version.state.mode)) {
        const bool has_theirs = edit != edits_.end() && S_ISREG(edit->second->after.state.mode);
        uint32_t mode = S_ISREG(now.mode) ? S_IFREG | now.Permissions() : version.state.mode;
        if (has_theirs) mode = MergeModes(edit->second->before.state, now, edit->second->after.state);
        if (((mode ^ version.state.mode) & S_IXUSR) != 0 && !version.state.IsSame(now))
          mode = (version.state.mode & S_IXUSR) != 0 ? mode | ((mode & 0444) >> 2) | S_IXUSR : mode & ~0111U;
        version.state.mode = mode;
      } else if (S_ISLNK(version.state.mode)) {
        version.state.mode |= ACCESSPERMS;
      }
      target_[path] = std::move(version);
    }
  }

  FileState Final(const std::string& path) {
    const auto target = target_.find(path);
    return target == target_.end() ? Ours(path).first.state : target->second.state;
  }

  // A folder goes if the run removed it or a file takes its place, and only if nothing is left in it.
  void RemoveFolders() {
    std::set<std::string> folders;
    for (const auto& [path, edit] : edits_) {
      if (edit->before.state.IsFolder() && !edit->after.state.IsFolder()) folders.insert(path);
    }
    for (const auto& [path, to] : target_) {
      if (to.state.Exists()) folders.insert(path);
    }
    for (const std::string& path : folders | std::views::reverse) {
      if (!Ours(path).first.state.IsFolder()) continue;
      bool is_empty = true;
      for (const auto& [name, type] : tree_->ours().List(path)) {
        const auto target = target_.find(Below(path, name));
        is_empty = is_empty && target != target_.end() && !target->second.state.Exists();
        if (masked_.contains(Below(path, name))) result_.hidden_kept.push_back(Below(path, name));
      }
      const auto first = target_.lower_bound(path + "/");
      const auto last = target_.lower_bound(path + static_cast<char>('/' + 1));
      is_empty = is_empty &&
                 std::none_of(first, last, [](const auto& target) { return target.second.state.Exists(); });
      if (is_empty) {
        target_.try_emplace(path);
      } else if (target_.contains(path) && target_[path].state.Exists()) {
        result_.conflicts.try_emplace(path, "the run has a file there, and you have a folder");
        target_.erase(path);
      }
    }
  }

  // Returns false if a file of the user's is in the way.
  bool MakeFolder(const std::string& path) {
    if (path.empty() || Final(path).IsFolder()) return true;
    if (Final(path).Exists()) {
      result_.conflicts.try_emplace(path, "the run has a folder there, and you have a file");
      return false;
    }
    if (!MakeFolder(ParentOf(path))) return false;
    const FileState theirs = theirs_.Peek(path);
    target_[path] = {Ours(path).first.state.IsFolder()
                         ? Ours(path).first.state
                         : FileState{S_IFDIR | (theirs.IsFolder() ? theirs.Permissions() : 0755)}};
    return true;
  }

  void MakeFolders() {
    for (const auto& [path, edit] : edits_) {
      if (!edit->after.state.IsFolder()) continue;
      const FileState& now = Ours(path).first.state;
      if (now.IsFolder()) {
        target_.try_emplace(path, FileState{MergeModes(edit->before.state, now, edit->after.state)});
      } else if (!edit->before.state.IsFolder() && !theirs_.HasFiles(path)) {
        MakeFolder(path);
      }
    }
    std::vector<std::string> blocked;
    for (const auto& [path, to] : target_) {
      if (to.state.Exists() && !MakeFolder(ParentOf(path))) blocked.push_back(path);
    }
    for (const std::string& path : blocked) target_.erase(path);
  }

  const Environment* environment_;
  const KeptTree* tree_;
  PatchedView theirs_;
  std::set<std::string> masked_;
  std::map<std::string, const Edit*> edits_;
  std::set<std::string> above_;    // The folders above the edits.
  std::set<std::string> unbased_;  // Files whose old version is not to be had.
  std::map<std::string, std::pair<Version, std::string>> ours_;
  bool needs_git_ = false;
  bool needs_moves_ = false;
  Files target_;
  FileMerge result_;
};

}  // namespace

FileMerge MergeFiles(const Environment& environment, const KeptTree& tree, const std::vector<Edit>& edits) {
  return Merger(environment, tree, edits).Merge();
}

}  // namespace cordon::client
