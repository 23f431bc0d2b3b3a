#include "client/changes/history.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/sha256.h"
#include "client/workspace/secret_files.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

// A check that fails is tried again on each half of the tips, this many times in all.
constexpr int kMostChecks = 64;

bool IsRepository(const TreeView& view, const std::string& dir) {
  return S_ISREG(view.Peek(Below(dir, "HEAD")).mode) && view.Peek(Below(dir, "objects")).IsFolder();
}

// The git folder that the run started with, and that holds this folder: a .git, or a submodule's within one.
std::optional<std::string> RepositoryOf(const KeptTree& tree, std::string folder) {
  for (;; folder = ParentOf(folder)) {
    const bool may_be = LastName(folder) == ".git" || ("/" + folder).contains("/modules/") ||
                        (folder.empty() && tree.tree().is_repository);
    if (may_be && IsRepository(tree.start(), folder)) return folder;
    if (folder.empty() || LastName(folder) == ".git") return std::nullopt;
  }
}

// If `path` is the .git of a repository that the run made: its git folder. A submodule's lies in its
// parent's.
std::optional<std::string> NewRepositoryAt(const KeptTree& tree, const std::string& path) {
  if (LastName(path) != ".git" || tree.IsGitPath(ParentOf(path)) || tree.start().Peek(path).Exists())
    return std::nullopt;
  const fs::path top = Below(tree.tree().path, ParentOf(path));
  const std::string pointer(Trim(tree.after().SmallText(path, PATH_MAX)));
  const auto dir = pointer.starts_with("gitdir: ")
                       ? RelativeTo(tree.tree().path, (top / pointer.substr(8)).lexically_normal())
                       : path;
  const bool is_new =
      dir && IsInGitDir(*dir) && IsRepository(tree.after(), *dir) && !IsRepository(tree.start(), *dir);
  return is_new ? dir : std::nullopt;
}

std::optional<Git> UsersGit(const Environment& environment, const fs::path& common) {
  std::error_code absent;
  if (fs::canonical(common, absent) != common || !fs::exists(common / "HEAD", absent)) return std::nullopt;
  return Git::In(environment, common).WithVariable("GIT_DIR", common);
}

}  // namespace

void History::Find(const KeptChanges& kept, const KeptTree& tree, std::list<History>& found) {
  if (!tree.HasFolder()) return;
  std::set<std::string> folders;
  for (const auto& [path, version] : tree.after().versions()) {
    if (tree.IsGitPath(path)) folders.insert(LastName(path) == ".git" ? path : ParentOf(path));
    if (const auto dir = NewRepositoryAt(tree, path))
      found.emplace_back(kept, tree, *dir, Below(tree.tree().path, ParentOf(path)));
  }
  std::set<std::string> dirs;
  for (const std::string& folder : folders) {
    if (const auto dir = RepositoryOf(tree, folder); dir && dirs.insert(*dir).second)
      found.emplace_back(kept, tree, *dir, std::nullopt);
  }
}

History::History(const KeptChanges& kept, const KeptTree& tree, std::string dir,
                 std::optional<fs::path> new_top)
    : kept_(&kept),
      tree_(&tree),
      dir_(std::move(dir)),
      common_(new_top ? *new_top / ".git" : fs::path(Below(tree.tree().path, dir_))),
      is_new_(new_top),
      users_(UsersGit(kept.environment(), common_)),
      format_(RepositoryFormat::Of(kept.environment(),
                                   users_ ? ReadSmallFile(AT_FDCWD, common_ / "config")
                                          : tree.after().SmallText(Below(dir_, "config"), kMiB))),
      after_(kept.environment(), tree.after(), dir_, format_),
      checked_(kept.environment(), {format_.is_sha256}) {
  if (new_top) checkouts_.push_back({*new_top, common_, dir_});
  if (users_) FindCheckouts();
}

void History::FindCheckouts() {
  const std::string listing = users_->ForQueries().Run({"worktree", "list", "--porcelain", "-z"});
  fs::path listed;
  for (const std::string_view line : Items(listing)) {
    if (line.starts_with("HEAD ") && line.find_first_not_of('0', 5) != std::string_view::npos)
      users_tips_.emplace(line.substr(5));
    if (line.starts_with("branch ")) checked_out_[std::string(line.substr(7))] = listed;
    if (!line.starts_with("worktree ")) continue;
    // For a submodule, git lists the git folder.
    const Git git = Git::In(kept_->environment(), line.substr(9)).ForQueries();
    listed = git.AskLine({"rev-parse", "--show-toplevel"});
    const auto holds_it = [&](const KeptTree& tree) {
      return !tree.tree().is_repository && IsWithin(listed, tree.tree().path);
    };
    if (is_new_ || listed.empty() || std::ranges::none_of(kept_->trees(), holds_it)) continue;
    const fs::path git_dir = git.AskLine({"rev-parse", "--absolute-git-dir"});
    if (const auto own = RelativeTo(tree_->tree().path, git_dir); own && IsAtOrBelow(*own, dir_))
      checkouts_.push_back({listed, git_dir, *own});
  }
}

std::optional<std::string> History::Applied(const fs::path& git_dir, const std::string& key) const {
  const auto own = kept_->ledger().git.find(git_dir);
  return own != kept_->ledger().git.end() && own->second.contains(key) ? std::optional(own->second.at(key))
                                                                       : std::nullopt;
}

std::string History::Prefix() const {
  const std::string& workspace = kept_->trees().front().tree().path;
  if (common_ == Below(workspace, ".git") || (tree_->tree().is_repository && dir_.empty())) return "";
  return common_.lexically_relative(workspace).native() + "/";
}

void History::BorrowObjects(const RunRepository& before) {
  if (users_) {
    users_refs_ = ParseRefs(users_->Run({"for-each-ref", kRefFormat}));
    for (const auto& [name, id] : users_refs_) users_tips_.insert(id);
    for (const ScratchRepository* scratch :
         {&before.scratch(), &after_.scratch(), &std::as_const(checked_)}) {
      scratch->Borrow(common_ / "objects");
      WriteFile(scratch->path() / "shallow", ReadSmallFile(AT_FDCWD, common_ / "shallow"));
      if (fs::is_empty(scratch->path() / "shallow")) fs::remove(scratch->path() / "shallow");
    }
  }
  // The base still has what the user has pruned since.
  for (const Folder& layer : tree_->base().layers()) {
    if (!layer.TryOpen(Below(dir_, "objects"), O_PATH | O_DIRECTORY)) continue;
    for (const RunRepository* run : {&before, &std::as_const(after_)})
      run->scratch().Borrow(layer.path() / Below(dir_, "objects"));
  }
}

// As a commit on its HEAD, which bounds the check of its objects. Empty if git cannot make a tree of it.
std::string History::CommitIndex(const RunCheckout& checkout) const {
  const auto tree = after_.IndexTreeOf(checkout.own);
  if (!tree) return "";
  Git::Words words = {"commit-tree", *tree, "-m", "index"};
  if (!checkout.after.commit.empty()) words.insert(words.end(), {"-p", checkout.after.commit});
  return after_.scratch().git().AskLine(words);
}

void History::Import() {
  if (!users_ && !is_new_) {
    refused_.push_back(
        fmt::format("{} is no longer a repository, so its history is left out", common_.native()));
    return;
  }
  const RunRepository before(kept_->environment(), tree_->start(), dir_, format_);
  BorrowObjects(before);
  after_.AddObjects(tree_->after());
  ReadRefs(before);

  std::set<std::string> tips;
  std::map<RunCheckout*, std::string> indexes;
  for (RunCheckout& checkout : checkouts_) {
    ReadHead(before, checkout);
    tips.insert(checkout.before.commit);
    if (checkout.has_changed)
      tips.insert({checkout.after.commit, indexes[&checkout] = CommitIndex(checkout)});
  }
  for (const RefMove& move : moves_) tips.insert(move.to);
  for (const Stash& stash : stashes_) tips.insert(stash.id);
  std::erase_if(tips, [this](const std::string& tip) { return tip.empty() || users_tips_.contains(tip); });
  CheckObjects(std::vector(tips.begin(), tips.end()));

  const auto is_refused = [this](const std::string& id, const std::string& what) {
    const auto failure = failures_.find(id);
    if (failure != failures_.end()) {
      refused_.push_back(fmt::format("{}{} is left out, as its objects fail git's checks: {}", Prefix(), what,
                                     failure->second));
    }
    return failure != failures_.end();
  };
  std::erase_if(moves_, [&](const RefMove& move) { return is_refused(move.to, move.name); });
  std::erase_if(stashes_, [&](const Stash& stash) { return is_refused(stash.id, "a stash"); });
  for (const auto& [checkout, index] : indexes) {
    checkout->has_changed = !failures_.contains(checkout->after.commit);
    if (!checkout->has_changed) checkout->after = {};
    if (checkout->has_changed) ReadIndex(before, *checkout, is_refused(index, "the index") ? "" : index);
  }
}

void History::ReadRefs(const RunRepository& before) {
  Refs start = before.ListRefs();
  for (const auto& [name, id] : after_.ListRefs()) {
    const auto old = start.extract(name);
    const std::string from = Applied(common_, name).value_or(old ? old.mapped() : "");
    if (from != id) moves_.push_back({name, from, id});
  }
  for (const auto& [name, id] : start) removed_.push_back(name);

  if (!tree_->after().Peek(Below(dir_, "logs/refs/stash")).Exists() && !format_.has_reftable) return;
  std::set<std::string> known;
  for (const auto& list : {before.Stashes(), users_ ? ListStashes(*users_) : std::vector<Stash>()}) {
    for (const Stash& stash : list) known.insert(stash.id);
  }
  for (Stash& stash : after_.Stashes()) {
    if (known.insert(stash.id).second && !Applied(common_, "stash/" + stash.id))
      stashes_.push_back(std::move(stash));
  }
}

void History::ReadHead(const RunRepository& before, RunCheckout& checkout) {
  const auto is_rebasing = [&](const TreeView& view) {
    return view.Peek(Below(checkout.own, "rebase-merge")).Exists() ||
           view.Peek(Below(checkout.own, "rebase-apply")).Exists();
  };
  checkout.before = before.HeadOf(checkout.own).value_or(Head());
  if (is_rebasing(tree_->after())) {
    if (is_rebasing(tree_->start())) return;
    // Its state holds commands to run, and what git shows half way through would mislead.
    refused_.push_back(fmt::format(
        "the run left a rebase unfinished in {}, so only its files come over, and not its checkout",
        checkout.top.native()));
    const std::string autostash(
        Trim(tree_->after().SmallText(Below(checkout.own, "rebase-merge/autostash"), 128)));
    if (autostash.size() == (format_.is_sha256 ? 64 : 40) &&
        autostash.find_first_not_of("0123456789abcdef") == std::string::npos &&
        !Applied(common_, "stash/" + autostash) &&
        after_.scratch().git().AskLine({"cat-file", "-t", autostash}) == "commit" &&
        std::ranges::count(stashes_, autostash, &Stash::id) == 0 &&
        (!users_ || std::ranges::count(ListStashes(*users_), autostash, &Stash::id) == 0))
      stashes_.push_back({autostash, "autostash"});
    return;
  }
  const auto after = after_.HeadOf(checkout.own);
  if (!after || (after->commit.empty() && std::ranges::count(removed_, after->branch) > 0)) return;
  checkout.after = *after;
  if (const auto applied = Applied(checkout.git_dir, "HEAD"))
    checkout.before = {applied->substr(0, applied->find(' ')), applied->substr(applied->find(' ') + 1)};
  checkout.has_changed =
      checkout.before != checkout.after || tree_->after().versions().contains(Below(checkout.own, "index"));
}

void History::ReadIndex(const RunRepository& before, RunCheckout& checkout, const std::string& index_commit) {
  const auto list = [this](const std::string& commit) {
    return commit.empty() ? Entries() : ParseEntries(checked_.git().Run({"ls-tree", "-r", "-z", commit}));
  };
  checkout.index_after = list(index_commit.empty() ? checkout.after.commit : index_commit);
  if (!index_commit.empty()) {
    for (const auto& [path, entries] : checked_.Compare(checkout.after.commit, index_commit))
      checkout.staged.insert(path);
  }
  if (has_base()) {
    checkout.index_before = before.IndexOf(checkout.own).value_or(Entries());
  } else {
    checkout.index_before = list(checked_.git().AskLine(
        {"merge-base", checkout.after.commit, Head::Of(Git::In(kept_->environment(), checkout.top)).commit}));
  }
  const auto applied = kept_->ledger().git.find(checkout.git_dir);
  for (const auto& [key, entry] : applied == kept_->ledger().git.end() ? Refs() : applied->second) {
    if (key.starts_with("index/")) checkout.index_before[key.substr(6)] = entry;
  }
  std::erase_if(checkout.index_before, [](const auto& entry) { return entry.second.empty(); });
  // If the run's index cannot come over, only its commits change the user's.
  if (index_commit.empty() && has_base() && !failures_.contains(checkout.before.commit)) {
    checkout.index_after = checkout.index_before;
    for (const auto& [path, entries] : checked_.Compare(checkout.before.commit, checkout.after.commit))
      checkout.index_after[path] = entries.second;
    std::erase_if(checkout.index_after, [](const auto& entry) { return entry.second.empty(); });
  }
  checkout.has_changed = checkout.before != checkout.after || checkout.index_before != checkout.index_after;
}

std::string History::Range(const std::vector<std::string>& tips) const {
  std::string range;
  for (const std::string& tip : tips) range += tip + "\n";
  for (const std::string& tip : users_tips_) range += "^" + tip + "\n";
  return range;
}

// Indexing gives each object the id that its content has, so a forged one is then missing.
void History::CheckObjects(std::span<const std::string> tips) {
  if (tips.empty()) return;
  const std::string range = Range({tips.begin(), tips.end()});
  try {
    const Fd pack = checked_.folder().Create("incoming");
    after_.scratch().git().Stream(
        {"pack-objects", "--revs", "--stdout", "--quiet", "--window=0", "--missing=allow-any"},
        MemoryFile(range), Duplicate(*pack));
    lseek(*pack, 0, SEEK_SET);
    checked_.git().Stream({"index-pack", "--stdin", "--fsck-objects"}, Duplicate(*pack), {});
    checked_.git().Run({"rev-list", "--objects", "--quiet", "--stdin"}, range);
  } catch (const Error& error) {
    if (error.code() != Code::kToolFailed) throw;
    if (tips.size() == 1 || ++checks_ >= kMostChecks) {
      for (const std::string& tip : tips) failures_[tip] = error.what();
      return;
    }
    CheckObjects(tips.first(tips.size() / 2));
    CheckObjects(tips.subspan(tips.size() / 2));
  }
}

bool History::IsAncestor(const std::string& ancestor, const std::string& commit) const {
  return checked_.git().Ask({"merge-base", "--is-ancestor", ancestor, commit}).has_value();
}

void History::CopyObjects(const Git& users, const std::vector<std::string>& tips,
                          const std::vector<std::string>& blobs) const {
  std::string objects =
      tips.empty() ? "" : checked_.git().Run({"rev-list", "--objects", "--stdin"}, Range(tips));
  for (const std::string& blob : blobs) objects += blob + "\n";
  if (!objects.empty()) {
    const Fd pack = checked_.folder().Create("outgoing");
    checked_.git().Stream(
        {"pack-objects", "--stdout", "--quiet", "--local", "--non-empty", "--missing=allow-any"},
        MemoryFile(objects), Duplicate(*pack));
    if (lseek(*pack, 0, SEEK_END) > 0 && lseek(*pack, 0, SEEK_SET) == 0)
      users.Stream({"index-pack", "--stdin", "--fsck-objects"}, Duplicate(*pack), {});
  }
  const std::string prefix = Below(dir_, "lfs/objects/");
  const auto& changed = tree_->after().versions();
  for (auto added = changed.lower_bound(prefix); added != changed.end() && added->first.starts_with(prefix);
       ++added)
    CopyLargeFile(LastName(added->first), added->second);
  const Folder scratch(fs::canonical(checked_.path()));
  const DiskView made(&scratch);  // By git-lfs, for --branch.
  made.ForEachFile("lfs/objects",
                   [&](const std::string& path) { CopyLargeFile(LastName(path), made.At(path)); });
}

// Git LFS names a file by its SHA-256.
void History::CopyLargeFile(const std::string& name, const Version& version) const {
  if (!S_ISREG(version.state.mode) || name.size() != 64) return;
  const Bytes bytes = version.Read(name);
  const Folder common(common_);
  const std::string folder = fmt::format("lfs/objects/{}/{}", name.substr(0, 2), name.substr(2, 2));
  if (Sha256(bytes.extent) != name || common.Status(Below(folder, name))) return;
  common.MakeFolders(folder);
  common.MakeFolders("lfs/tmp");  // git-lfs clears away what is left there.
  const std::string draft = RandomHex(8);
  const Fd file = common.Open(Below("lfs/tmp", draft), O_CREAT | O_EXCL | O_WRONLY, 0644);
  CopyExtent(bytes.extent, *file, 0);
  Check(ftruncate(*file, static_cast<off_t>(bytes.extent.size)) | fdatasync(*file), "store an LFS file");
  const Fd parent = common.Open(folder, O_PATH);
  Check(renameat(*common.Open("lfs/tmp", O_PATH), draft.c_str(), *parent, name.c_str()), "store an LFS file");
  InheritOwner(*parent, name, StatusOf(*parent));
}

}  // namespace cordon::client
