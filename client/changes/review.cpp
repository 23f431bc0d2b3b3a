#include "client/changes/review.h"

#include <algorithm>
#include <ranges>

#include "client/git/repository.h"
#include "client/views/ignore_rules.h"
#include "client/workspace/protection.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

constexpr size_t kCommitsShown = 50;

bool IsBelowAny(std::string path, const std::set<std::string>& folders) {
  while (!folders.empty() && !path.empty() && !folders.contains(path)) path = ParentOf(path);
  return folders.contains(path) && !path.empty();
}

// Says which edits must not be applied unless the user names them.
class Withholder {
 public:
  Withholder(const Environment& environment, const KeptTree& tree, const std::vector<std::string>& named)
      : tree_(&tree),
        protection_(environment, tree.tree().path, tree.tree().protect),
        masked_(tree.tree().masked.begin(), tree.tree().masked.end()) {
    for (const auto& [path, version] : tree.after().versions()) {
      if (LastName(path) == ".git" && !tree.start().Peek(path).Exists() &&
          tree.after().SmallText(path, PATH_MAX).contains("/worktrees/"))
        worktrees.insert(ParentOf(path));
    }
    // Naming a folder that merely holds a protected file is not enough.
    for (const std::string& path : named) {
      if (!path.empty() && (!tree.after().Peek(path).IsFolder() || protection_.Protects(path) ||
                            ProtectedFiles().HasFolder(LastName(path)) || IsBelowAny(path, worktrees)))
        named_.insert(path);
    }
  }

  std::set<std::string> worktrees;

  bool IsNamed(const Edit& edit) const { return IsBelowAny(edit.path, named_); }

  bool Withholds(const Edit& edit) {
    const bool is_link = S_ISLNK(edit.after.state.mode);
    // A file that the run lost may be the new name of one that it removed.
    const bool may_lose = !tree_->damaged().empty() && !edit.after.state.Exists();
    const bool is_own = ("/" + edit.path).contains(fmt::format("/{}", kOwnPrefix));
    if (IsBelowAny(edit.path, masked_) || is_own ||
        (is_link && EqualsIgnoringCase(LastName(edit.path), ".gitmodules")))
      return true;
    return !IsNamed(edit) &&
           (may_lose ||
            (is_link ? protection_.IsAtOrAboveProtected(edit.path) : protection_.Protects(edit.path)) ||
            CanMakeGitRunCode(edit));
  }

 private:
  // A folder of any name is a repository if it looks like one.
  bool CanMakeGitRunCode(const Edit& edit) const {
    static const auto kExecutable = Split(kExecutableGitEntries, ' ');
    for (std::string entry = edit.path; !entry.empty(); entry = ParentOf(entry)) {
      const std::string name = LastName(entry);
      const auto has = [&](const std::string& other) {
        const std::string path = Below(ParentOf(entry), other);
        return tree_->after().Peek(path).Exists() || tree_->ours().Peek(path).Exists();
      };
      const bool completes = (name == "HEAD" || name == "objects") && !tree_->ours().Peek(entry).Exists() &&
                             (has("config") || has("commondir"));
      if ((completes || std::ranges::count(kExecutable, name) > 0) && LooksLikeGitDir(has)) return true;
    }
    return false;
  }

  const KeptTree* tree_;
  Protection protection_;
  std::set<std::string> masked_;
  std::set<std::string> named_;
};

// A new folder of which nothing comes over stays away too.
void DropEmptiedFolders(const KeptTree& tree, std::vector<Edit>& edits) {
  std::set<std::string> needed;
  std::vector<Edit> kept;
  for (Edit& edit : edits | std::views::reverse) {
    if (!edit.before.state.Exists() && edit.after.state.IsFolder() && !needed.contains(edit.path)) {
      const auto entries = tree.after().List(edit.path);
      if (!entries.empty() && !entries.contains(".git")) continue;
    }
    needed.insert(ParentOf(edit.path));
    kept.push_back(std::move(edit));
  }
  edits.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

// No file of a git folder comes over. These are the ones that a user may miss.
void AddGitSettings(const KeptTree& tree, std::vector<std::string>& paths) {
  for (const auto& [path, version] : tree.after().versions()) {
    const bool is_setting =
        ("/" + path).contains("/hooks/") ? !path.ends_with(".sample") : LastName(path).starts_with("config");
    if (is_setting && version.state.HasContent() && tree.IsGitPath(path) && !path.contains("refs/"))
      paths.push_back(path);
  }
}

// The highest folders that hold nothing else.
std::vector<std::string> Summarised(const Selection& selection, const std::vector<std::string>& paths) {
  std::set<std::string> shown;
  for (const Edit& edit : selection.edits) {
    for (std::string above = ParentOf(edit.path); !above.empty() && shown.insert(above).second;)
      above = ParentOf(above);
  }
  std::set<std::string> tops;
  for (const std::string& path : paths) {
    std::string top = path;
    const auto is_whole = [&](const std::string& folder) {
      return !folder.empty() && !shown.contains(folder) &&
             (selection.tree->after().versions().contains(folder) || selection.tree->base().IsLive(folder));
    };
    while (is_whole(ParentOf(top))) top = ParentOf(top);
    tops.insert(selection.prefix + top + (top == path ? "" : "/"));
  }
  return {tops.begin(), tops.end()};
}

void DescribeCommits(const History& history, const std::string& from, const std::string& to,
                     std::vector<std::string>& notes) {
  const std::string range = from.empty() || !history.checked().git().Ask({"cat-file", "-e", from})
                                ? history.Range({to})
                                : fmt::format("{}\n^{}\n", to, from);
  const std::string log =
      history.checked()
          .git()
          .Ask({"log", "--stdin", "-z", "--name-only", "--no-renames", "--diff-merges=first-parent",
                "--format=%x01%h %s", fmt::format("--max-count={}", kCommitsShown + 1)},
               range)
          .value_or("");

  size_t count = 0;
  std::vector<std::string> files;
  const auto finish = [&] {
    notes.back() += files.empty() ? "" : " (" + FirstFew(std::exchange(files, {}), 8) + ")";
  };
  for (const std::string_view item : Items(log)) {
    if (!item.starts_with('\1')) {
      files.emplace_back(item.substr(item.starts_with('\n') ? 1 : 0));
      continue;
    }
    finish();
    if (++count > kCommitsShown) {
      notes.emplace_back("git:   and earlier ones; --commits shows them all");
      return;
    }
    notes.push_back(fmt::format("git:   {}", item.substr(1, 200)));
  }
  finish();
}

void DescribeHead(const History& history, const RunCheckout& checkout, std::vector<std::string>& notes) {
  if (checkout.after.branch.empty() && checkout.after != checkout.before) {
    notes.push_back(
        fmt::format("git: the run left {}HEAD detached at {}", history.Prefix(), checkout.after.commit));
    DescribeCommits(history, checkout.before.commit, checkout.after.commit, notes);
  }
  if (!checkout.after.branch.empty() && checkout.after.branch != checkout.before.branch) {
    notes.push_back(
        fmt::format("git: the run switched {}HEAD to {}", history.Prefix(), checkout.after.branch));
  }
}

void DescribeIndex(const History& history, const RunCheckout& checkout, std::vector<std::string>& notes) {
  std::vector<std::string> staged;
  std::vector<std::string> unstaged;
  for (const std::string& path : checkout.staged) {
    if (ValueOf(checkout.index_before, path) != ValueOf(checkout.index_after, path)) staged.push_back(path);
  }
  for (const auto& [path, entry] : checkout.index_before) {
    if (checkout.before.commit == checkout.after.commit && !checkout.staged.contains(path) &&
        entry != ValueOf(checkout.index_after, path))
      unstaged.push_back(path);
  }
  if (!staged.empty()) notes.push_back("git: the run staged " + FirstFew(staged, 20));
  if (!unstaged.empty()) notes.push_back("git: the run unstaged " + FirstFew(unstaged, 20));
  const KeptTree& tree = history.tree();
  for (const char* state : kOperationStates) {
    const std::string path = Below(checkout.own, state);
    if (tree.ours().Peek(path).Exists() && tree.start().Peek(path).Exists() &&
        !tree.after().Peek(path).Exists()) {
      notes.push_back(
          fmt::format("git: the run ended what you had under way, so `apply` removes your {}", state));
    }
  }
}

// A commit cannot come over without them, and they are not in the user's folder only as long as git leaves it
// be.
std::vector<std::string> ProtectedInIndex(const History& history, const RunCheckout& checkout) {
  Protection protection(history.kept().environment(), checkout.top, history.tree().tree().protect);
  std::vector<std::string> paths;
  for (const auto& [path, entry] : checkout.index_after) {
    if (entry != ValueOf(checkout.index_before, path) &&
        (entry.starts_with("120000") ? protection.IsAtOrAboveProtected(path) : protection.Protects(path)))
      paths.push_back(path);
  }
  return paths;
}

}  // namespace

Review::Review(const KeptChanges& kept, const ReviewOptions& options)
    : kept_(&kept),
      with_ignored_(options.with_ignored),
      pathspecs_(kept, options.paths),
      is_whole_(options.paths.empty()) {
  for (const KeptTree& tree : kept.trees()) History::Find(kept, tree, histories_);
  for (const KeptTree& tree : kept.trees()) Select(tree);
  if (!kept.trees().empty()) pathspecs_.RequireMatches();
  if (!is_whole_) LeaveOutHistory();
  for (History& history : histories_) {
    history.Import();
    imported_.insert(&history);
  }
}

void Review::LeaveOutHistory() {
  is_whole_ = false;
  others_.splice(others_.end(), histories_);
}

// As git has it, a file that is tracked is not ignored, whatever the rules say.
void Review::RemoveTracked(const KeptTree& tree, std::set<std::string>& ignored) const {
  CheckoutFinder finder(tree.after());
  std::set<std::string> checkouts;
  for (const std::string& path : ignored) {
    if (!ignored.contains(finder.Of(path) + "/")) checkouts.insert(finder.Of(path));
  }
  for (const std::string& checkout : checkouts) {
    const fs::path top = Below(tree.tree().path, checkout);
    const std::string users =
        tree.HasFolder() ? Git::In(kept_->environment(), top).Ask({"ls-files", "-z"}).value_or("") : "";
    for (const std::string_view path : Items(users)) ignored.erase(Below(checkout, path));
    for (const History& history : histories_) {
      const auto own = std::ranges::find(history.checkouts(), top, &RunCheckout::top);
      for (const auto& [path, entry] :
           own == history.checkouts().end() ? Entries() : history.TrackedByRun(*own))
        ignored.erase(Below(checkout, path));
    }
  }
}

std::set<std::string> Review::FindIgnored(const KeptTree& tree, const std::vector<Edit>& edits) const {
  std::array<std::vector<std::string>, 2> paths;  // Those that have gone, and the rest.
  for (const Edit& edit : edits)
    paths.at(edit.after.state.Exists() ? 1 : 0).push_back(edit.path + (edit.IsFolderOnly() ? "/" : ""));
  for (const History& history : histories_) {
    const auto top =
        history.is_new() ? RelativeTo(tree.tree().path, history.common().parent_path()) : std::nullopt;
    if (top && !top->empty()) paths[1].push_back(*top + "/");
  }
  auto ignored = MatchIgnoreRules(kept_->environment(), tree.tree().path, tree.before(), paths[0]);
  ignored.merge(MatchIgnoreRules(kept_->environment(), tree.tree().path, tree.after(), paths[1]));

  RemoveTracked(tree, ignored);
  return ignored;
}

void Review::Select(const KeptTree& tree) {
  const std::string way = fs::path(tree.tree().path).lexically_relative(kept_->trees().front().tree().path);
  Selection& selection = selections_.emplace_back(&tree, way == "." ? "" : way + "/");
  std::vector<Edit> edits = pathspecs_.Select(tree);
  const auto ignored = FindIgnored(tree, edits);
  Withholder withholder(kept_->environment(), tree, pathspecs_.Literals(tree));
  for (Edit& edit : edits) {
    edit.is_ignored = ignored.contains(edit.path + (edit.IsFolderOnly() ? "/" : ""));
    const bool is_left = edit.is_ignored && !with_ignored_ && !withholder.IsNamed(edit);
    if (IsBelowAny(edit.path, withholder.worktrees) && !withholder.IsNamed(edit)) continue;
    // A protected file is named even if it is ignored, unless it is one of many in an ignored folder.
    const bool is_one_of_many =
        is_left && (ignored.contains(ParentOf(edit.path) + "/") || tree.base().IsLive(edit.path)) &&
        !ProtectedFiles().HasFolder(edit.path.substr(0, edit.path.find('/')));
    const bool is_withheld = !is_one_of_many && withholder.Withholds(edit);
    if (!is_withheld && !is_left) {
      selection.edits.push_back(std::move(edit));
    } else if (!edit.IsFolderOnly()) {
      (is_withheld ? selection.withheld : selection.ignored).push_back(edit.path);
    }
  }
  DropEmptiedFolders(tree, selection.edits);
  selection.worktrees.assign(withholder.worktrees.begin(), withholder.worktrees.end());

  if (is_whole_) AddGitSettings(tree, selection.withheld);
  // A new repository comes over only with its folder.
  histories_.remove_if([&](const History& history) {
    const auto top = history.is_new() && !history.users()
                         ? RelativeTo(tree.tree().path, history.common().parent_path())
                         : std::nullopt;
    return top && !top->empty() && !tree.ours().Peek(*top).IsFolder() &&
           !std::ranges::binary_search(selection.edits, *top, {}, &Edit::path);
  });
}

std::pair<const History*, const RunCheckout*> Review::FindCheckout(const fs::path& top) {
  const fs::path common = Git::In(kept_->environment(), top)
                              .ForQueries()
                              .AskLine({"rev-parse", "--path-format=absolute", "--git-common-dir"});
  History* found = nullptr;
  for (auto* list : {&histories_, &others_}) {
    for (History& history : *list) found = history.common() == common ? &history : found;
  }
  for (const KeptTree& tree : kept_->trees()) {
    if (const auto dir = RelativeTo(tree.tree().path, common); dir && !found)
      found = &others_.emplace_back(*kept_, tree, *dir, std::nullopt);
  }
  if (!found) return {};
  if (imported_.insert(found).second) found->Import();
  const auto checkout = std::ranges::find(found->checkouts(), top, &RunCheckout::top);
  return checkout == found->checkouts().end() ? std::pair<const History*, const RunCheckout*>()
                                              : std::pair(&std::as_const(*found), &*checkout);
}

std::vector<std::string> Review::HistoryNotes() const {
  std::vector<std::string> notes;
  for (const History& history : histories_) {
    if (history.is_new() && !history.users())
      notes.push_back(fmt::format("git: {} is a new repository", history.common().parent_path().native()));
    for (size_t count = 0; const RefMove& move : history.moves()) {
      notes.push_back(fmt::format("git: the run left {}{} at {}, and {}", history.Prefix(), move.name,
                                  move.to, move.from.empty() ? "it is new" : "it was at " + move.from));
      if (++count <= kCommitsShown) DescribeCommits(history, move.from, move.to, notes);
    }
    for (const Stash& stash : history.stashes())
      notes.push_back(fmt::format("git: a new stash, {}: {}", stash.id, stash.message));
    for (const RunCheckout& checkout : history.checkouts()) {
      if (!checkout.has_changed) continue;
      DescribeHead(history, checkout, notes);
      DescribeIndex(history, checkout, notes);
    }
  }
  return notes;
}

std::vector<std::string> Review::LeftOutNotes() const {
  std::vector<std::string> notes;
  for (const History& history : histories_) {
    std::vector<std::string> removed;
    for (const std::string& name : history.removed()) removed.push_back(history.Prefix() + name);
    if (!removed.empty())
      notes.push_back(fmt::format("git: the run removed {}; `apply` removes no ref", FirstFew(removed, 10)));
    for (const std::string& line : history.refused()) notes.push_back("git: " + line);
    for (const RunCheckout& checkout : history.checkouts()) {
      if (const auto paths = ProtectedInIndex(history, checkout); !paths.empty()) {
        notes.push_back(
            "git: the run committed or staged protected files, which your next checkout, reset or stash "
            "would write; read them first: " +
            FirstFew(paths, 20));
      }
    }
  }
  for (const Selection& selection : selections_) {
    const auto named = [&](const std::vector<std::string>& paths, bool in_git) {
      std::vector<std::string> names;
      for (const std::string& path : paths) {
        if (selection.tree->IsGitPath(path) == in_git) names.push_back(selection.prefix + path);
      }
      return FirstFew(names, 20);
    };
    const auto add = [&](const std::string& what, const std::string& names) {
      if (!names.empty()) notes.push_back(fmt::format("{}: {}", what, names));
    };
    add("damaged on the run's disk, and never applied", named(selection.tree->damaged(), false));
    add("left out, as git on this host could be made to run something by them",
        named(selection.withheld, true));
    add("withheld unless you name them, as they are protected or your tools would run them unasked",
        named(selection.withheld, false));
    add("new worktrees, of which only the branches come over unless you name them",
        named(selection.worktrees, false));
    add(fmt::format("{} that git ignores, left out without --ignored",
                    Count(selection.ignored.size(), "file")),
        FirstFew(Summarised(selection, selection.ignored), 5));
  }
  return notes;
}

}  // namespace cordon::client
