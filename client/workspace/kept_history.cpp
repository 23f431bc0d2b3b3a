#include "client/workspace/kept_history.h"

#include <algorithm>

#include "client/workspace/git_files.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/git_names.h"

namespace cordon::client {
namespace {

constexpr std::string_view kPackedRefs = "packed-refs";
constexpr uint64_t kLongestList = 256 * kMiB;

bool IsId(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// From lines of an id and a name, as packed-refs and `git show-ref` have them.
std::map<std::string, std::string> ParseRefs(std::string_view text) {
  std::map<std::string, std::string> refs;
  for (const auto line : Split(text, '\n')) {
    const auto words = Split(line, ' ');
    if (words.size() == 2 && IsId(words[0]) && (words[1] == "HEAD" || IsValidRef(words[1])))
      refs.emplace(words[1], words[0]);
  }
  return refs;
}

// The lines of a reflog that `known` lacks. Each starts with the old id, which git rewrites as it drops
// others.
std::vector<std::string> NewEntries(std::string_view log, std::string_view known) {
  const auto entry = [](std::string_view line) { return line.substr(line.find(' ') + 1); };
  std::set<std::string_view> entries;
  for (const auto line : Split(known, '\n')) entries.insert(entry(line));
  std::vector<std::string> added;
  for (const auto line : Split(log, '\n')) {
    if (IsId(line.substr(0, line.find(' '))) && !entries.contains(entry(line))) added.emplace_back(line);
  }
  return added;
}

}  // namespace

std::optional<RefPath> RefPath::Of(const std::string& path) {
  const size_t slash = std::min(path.find("/refs/", path.find(".git/")),
                                path.ends_with("/HEAD") ? path.size() - 5 : std::string::npos);
  if (slash == std::string::npos) return std::nullopt;
  const std::string above = path.substr(0, slash + 1);
  const bool is_log = above.ends_with("/logs/");
  return RefPath{above.substr(0, above.size() - (is_log ? 5 : 0)), path.substr(slash + 1), is_log};
}

bool IsGitNote(const std::string& path) {
  const std::string name = fs::path(path).filename();
  return !RefPath::Of(path) && (name.ends_with("MSG") || name.ends_with("_HEAD") || name.contains("MERGE"));
}

KeptHistory::KeptHistory(KeptChanges& kept) : kept_(&kept) {
  for (const Change& change : kept.git_files()) changes_.emplace(change.path, change);
  for (const Change& change : kept.git_files()) {
    if (fs::path(change.path).filename() == kPackedRefs && !RefPath::Of(change.path)) Unpack(change);
  }
  for (const Change& change : kept.git_files()) {
    if (const auto place = RefPath::Of(change.path); place && place->is_log) MergeLog(change, *place);
  }
  for (const auto& [path, change] : changes_) {
    const auto place = RefPath::Of(path);
    if (!place || place->is_log || change.IsFolderOnly()) continue;
    const std::string to(Trim(TextOf(change, kKiB)));
    if (IsId(to) || (!S_ISREG(change.after.mode) && place->ref != "HEAD"))
      NoteMove(place->repository, place->ref, to);
  }
  std::erase_if(changes_, [this](const auto& entry) { return WouldLose(entry.second); });
  for (const MovedRef& moved : refs_) {
    if (moved.from.empty() && !moved.to.empty()) LeaveIfClashing(moved);
  }
  for (const Change& change : kept.rebase_files()) NoteRebase(change);
  AddMissingFolders();
}

void KeptHistory::Unpack(const Change& packed) {
  changes_.erase(packed.path);
  const std::string repository = packed.path.substr(0, packed.path.size() - kPackedRefs.size());
  const Refs& users = UsersRefs(repository);
  const Refs runs = ParseRefs(TextOf(packed, kLongestList));
  for (const auto& [ref, id] : runs) {
    const std::string path = repository + ref;
    const auto own = changes_.find(path);
    if (ref == "HEAD" || (own != changes_.end() && own->second.after.mode != 0))
      continue;  // A ref's own file wins.
    const bool exists = users.contains(ref);
    const bool user_moved_it = own != changes_.end()
                                   ? !kept_->IsAsFound(own->second)
                                   : exists && (kept_->StateOf(path).mode != 0 || !kept_->IsAsFound(packed));
    if (exists && (users.at(ref) == id || (user_moved_it && IsAncestor(repository, id, users.at(ref))))) {
      changes_.erase(path);
    } else {
      AddRef(path, id, user_moved_it);
    }
  }
  for (const auto& [ref, id] : kept_->IsAsFound(packed) ? users : Refs()) {
    const std::string path = repository + ref;
    if (!runs.contains(ref) && !changes_.contains(path) && kept_->StateOf(path).mode == 0)
      NoteMove(repository, ref, "");
  }
}

void KeptHistory::AddRef(const std::string& path, const std::string& id, bool contested) {
  Change& change = changes_.try_emplace(path, path).first->second;
  change.contested = contested;
  kept_->SetContent(change, id + "\n");
}

// `git gc`, on either side, removes those that it has emptied.
void KeptHistory::AddMissingFolders() {
  for (const auto& [path, change] : changes_) {
    if (change.after.mode == 0) continue;
    for (fs::path folder = fs::path(path).parent_path();
         IsInGitDir(folder.parent_path().native()) && !changes_.contains(folder) &&
         kept_->StateOf(folder).mode == 0;
         folder = folder.parent_path()) {
      changes_[folder] = {folder, {}, {S_IFDIR | 0755}};
    }
  }
}

// A log tells where the run found its ref, which a file's stamp cannot once `git gc` has rewritten it.
void KeptHistory::MergeLog(const Change& log, const RefPath& place) {
  if (!S_ISREG(log.after.mode)) return;
  const std::string known =
      S_ISREG(kept_->StateOf(log.path).mode) ? ReadFile(kept_->HostPathOf(log.path)) : "";
  const auto added = NewEntries(TextOf(log, kLongestList), known);
  const bool is_stack = place.ref == kStash;  // The run's entries go on top of the user's.
  const auto ref = changes_.find(place.repository + place.ref);
  if (added.empty()) {
    changes_.erase(log.path);
    if (is_stack && ref != changes_.end() && ref->second.after.mode != 0) changes_.erase(ref);
    return;
  }
  const Refs& users = UsersRefs(place.repository);
  const bool follows_on =
      is_stack || (users.contains(place.ref) && std::ranges::any_of(added, [&](const std::string& line) {
                     return line.starts_with(users.at(place.ref));
                   }));
  if (!follows_on && !kept_->IsAsFound(log)) return;  // It stays, as a conflict.
  const auto accept = [this](Change& change) {
    change.before = kept_->StateOf(change.path);
    change.contested = false;
  };
  accept(changes_.at(log.path));
  kept_->SetContent(changes_.at(log.path), known + Join(added, "\n") + "\n");
  if (follows_on && ref != changes_.end() && place.ref != "HEAD") accept(ref->second);
}

bool KeptHistory::WouldLose(const Change& change) const {
  if (IsGitNote(change.path)) return false;
  if (!S_ISREG(change.after.mode)) return change.after.mode == 0 || kept_->StateOf(change.path).mode != 0;
  const auto place = RefPath::Of(change.path);
  if (!place || place->is_log) return false;
  const std::string value(Trim(TextOf(change, kKiB)));
  return !IsId(value) && !(value.starts_with("ref: ") && IsValidRef(value.substr(5)));
}

// Git cannot have both a and a/b, and the user's is never removed.
void KeptHistory::LeaveIfClashing(const MovedRef& added) {
  const Refs& users = UsersRefs(added.repository);
  const auto clash = std::ranges::find_if(users, [&](const auto& ref) {
    return (added.ref + "/").starts_with(ref.first + "/") || ref.first.starts_with(added.ref + "/");
  });
  if (clash == users.end()) return;
  const std::string& shorter = std::min(added.ref, clash->first);
  std::erase_if(changes_, [&](const auto& entry) {
    const auto place = RefPath::Of(entry.first);
    return place && place->repository == added.repository && (place->ref + "/").starts_with(shorter + "/");
  });
  const auto head = changes_.find(added.repository + "HEAD");
  if (head != changes_.end() && Trim(TextOf(head->second, kKiB)) == "ref: " + added.ref)
    LeaveCheckout(added.repository);
  left_.push_back(fmt::format("git: {} cannot stand beside your {}; rename or delete that, and apply again",
                              added.Name(), clash->first));
}

// Its state holds commands to run, so it never comes over, and what git shows half way through would mislead.
void KeptHistory::NoteRebase(const Change& change) {
  const fs::path path = change.path;
  const std::string repository = path.parent_path().parent_path().native() + "/";
  if (const std::string id(Trim(TextOf(change, kKiB)));
      path.filename() == "autostash" && change.before.mode == 0 && IsId(id)) {
    left_.push_back(
        "git: the run's rebase had put your uncommitted edits aside; get them with: git stash apply " + id);
  }
  if (path.filename() != "head-name") return;
  if (change.before.mode == 0) {
    LeaveCheckout(repository);
    left_.emplace_back(
        "git: the run left a rebase unfinished, so only its files come over, and not its checkout");
  } else if (change.after.mode == 0 && kept_->IsAsFound(change)) {
    left_.emplace_back("git: the run ended your rebase; end it here too, with: git rebase --quit");
  }
}

void KeptHistory::LeaveBrokenRefs() {
  for (const MovedRef& moved : refs_) {
    // Git cannot tell in a repository that is not there yet, or whose depth is about to change.
    if (moved.to.empty() || !changes_.contains(moved.repository + moved.ref) ||
        UsersRefs(moved.repository).empty() || changes_.contains(moved.repository + "shallow") ||
        Ask(moved.repository,
            {"rev-list", "--quiet", "--objects", "--missing=allow-promisor", moved.to, "--not", "--all"}))
      continue;
    for (const char* folder : {"", "logs/"}) changes_.erase(moved.repository + folder + moved.ref);
    LeaveCheckout(moved.repository);
    left_.push_back(
        fmt::format("git: {} is left alone, as part of its history is not in your repository; if you pruned "
                    "that, fetch it and apply again",
                    moved.Name()));
  }
}

void KeptHistory::LeaveCheckout(const std::string& repository) {
  for (const char* name : {"HEAD", "logs/HEAD", "index"}) changes_.erase(repository + name);
  std::erase_if(changes_, [&](const auto& entry) {
    return entry.first.starts_with(repository) && IsGitNote(entry.first);
  });
}

void KeptHistory::NoteMove(const std::string& repository, const std::string& ref, const std::string& to) {
  const Refs& users = UsersRefs(repository);
  const std::string from = users.contains(ref) ? users.at(ref) : "";
  if (from != to) refs_.push_back({repository, ref, from, to});
}

const KeptHistory::Refs& KeptHistory::UsersRefs(const std::string& repository) {
  const auto [known, is_new] = users_refs_.try_emplace(repository);
  if (is_new) known->second = ParseRefs(Ask(repository, {"show-ref", "--head"}).value_or(""));
  return known->second;
}

bool KeptHistory::IsAncestor(const std::string& repository, const std::string& ancestor,
                             const std::string& commit) const {
  return Ask(repository, {"merge-base", "--is-ancestor", ancestor, commit}).has_value();
}

std::optional<std::string> KeptHistory::Ask(const std::string& repository,
                                            std::vector<std::string> arguments) const {
  const auto time_limit = arguments.front() == "show-ref" ? kGitQueryLimit : kGitHistoryLimit;
  arguments.insert(arguments.begin(), "--git-dir=.");
  return AskGit(kept_->environment(), kept_->HostPathOf(repository), std::move(arguments), time_limit);
}

std::string KeptHistory::TextOf(const Change& change, uint64_t limit) const {
  return S_ISREG(change.after.mode) && change.after.size <= limit ? kept_->TextOf(change) : "";
}

void KeptHistory::AnnounceWhatStays() const {
  std::vector<std::string> removed;
  for (const MovedRef& moved : refs_) {
    if (moved.to.empty()) removed.push_back(moved.Name());
  }
  if (!removed.empty())
    kept_->environment().Notify(
        fmt::format("git: the run removed {}; `apply` removes no ref", FirstFew(removed, 10)));
  for (const auto& line : left_) kept_->environment().Notify(line);
}

}  // namespace cordon::client
