#include "cli/kept_history.h"

#include <algorithm>

#include "cli/git_files.h"
#include "cli/output.h"
#include "common/error.h"
#include "common/git_names.h"
#include "common/text.h"
#include "common/units.h"

namespace cordon::cli {
namespace {

constexpr std::string_view kPackedRefs = "packed-refs";

bool IsId(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// From lines of an id and a name, as packed-refs and `git show-ref` have them.
std::map<std::string, std::string> ParseRefs(std::string_view text) {
  std::map<std::string, std::string> refs;
  for (const auto line : Split(text, '\n')) {
    const auto words = Split(line, ' ');
    if (words.size() == 2 && IsId(words[0]) && IsValidRef(words[1])) refs.emplace(words[1], words[0]);
  }
  return refs;
}

}  // namespace

std::optional<RefPath> RefPath::Of(const std::string& path) {
  const size_t slash = path.find("/refs/", path.find(".git/"));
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
  for (const auto& [path, change] : changes_) {
    const auto place = RefPath::Of(path);
    if (!place || place->is_log || change.IsFolderOnly()) continue;
    const std::string to(Trim(TextOf(change, kKiB)));
    if (IsId(to) || !S_ISREG(change.after.mode)) NoteMove(place->repository, place->ref, to);
  }
  std::erase_if(changes_, [this](const auto& entry) { return WouldLose(entry.second); });
}

void KeptHistory::Unpack(const Change& packed) {
  changes_.erase(packed.path);
  const std::string repository = packed.path.substr(0, packed.path.size() - kPackedRefs.size());
  const Refs& users = UsersRefs(repository);
  const Refs runs = ParseRefs(TextOf(packed, 256 * kMiB));
  for (const auto& [ref, id] : runs) {
    const std::string path = repository + ref;
    const auto own = changes_.find(path);
    if (own != changes_.end() && own->second.after.mode != 0) continue;  // A ref's own file wins.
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
  for (fs::path folder = fs::path(path).parent_path(); RefPath::Of(folder); folder = folder.parent_path()) {
    if (kept_->StateOf(folder).mode == 0) changes_[folder] = {folder, {}, {S_IFDIR | 0755}};
  }
}

bool KeptHistory::WouldLose(const Change& change) const {
  if (IsGitNote(change.path)) return false;
  if (change.before.mode != 0 && !S_ISREG(change.after.mode)) return true;
  const auto place = RefPath::Of(change.path);
  if (S_ISDIR(change.after.mode)) return false;
  if (place ? place->is_log : change.path.contains("/logs/")) {
    // One that the user has added to is a conflict, and stays to say so.
    if (!S_ISREG(change.before.mode) || !kept_->IsAsFound(change)) return false;
    const auto [folder, name] = kept_->Locate(change.path);
    Extent start = kept_->ContentOf(change);
    start.size = std::min(start.size, change.before.size);
    const Fd log = OpenBeneath(*folder, name, O_RDONLY);
    return !log || !HaveSameBytes({*log, 0, change.before.size}, start);
  }
  if (!place && !change.path.ends_with("/HEAD")) return false;
  const std::string value(Trim(TextOf(change, kKiB)));
  return !IsId(value) && !(value.starts_with("ref: ") && IsValidRef(value.substr(5)));
}

void KeptHistory::NoteMove(const std::string& repository, const std::string& ref, const std::string& to) {
  const Refs& users = UsersRefs(repository);
  const std::string from = users.contains(ref) ? users.at(ref) : "";
  if (from != to) refs_.push_back({repository, ref, from, to});
}

const KeptHistory::Refs& KeptHistory::UsersRefs(const std::string& repository) {
  const auto [known, is_new] = users_refs_.try_emplace(repository);
  if (is_new)
    known->second =
        ParseRefs(AskGit(kept_->HostPathOf(repository), {"--git-dir=.", "show-ref"}).value_or(""));
  return known->second;
}

bool KeptHistory::IsAncestor(const std::string& repository, const std::string& ancestor,
                             const std::string& commit) const {
  return AskGit(kept_->HostPathOf(repository),
                {"--git-dir=.", "merge-base", "--is-ancestor", ancestor, commit})
      .has_value();
}

std::string KeptHistory::TextOf(const Change& change, uint64_t limit) const {
  return S_ISREG(change.after.mode) && change.after.size <= limit ? kept_->TextOf(change) : "";
}

void KeptHistory::AnnounceRemovedRefs() const {
  std::vector<std::string> names;
  for (const MovedRef& moved : refs_) {
    if (moved.to.empty()) names.push_back(moved.Name());
  }
  if (!names.empty())
    Say(fmt::format("git: the run removed {}; `apply` removes no ref", FirstFew(names, 10)));
}

}  // namespace cordon::cli
