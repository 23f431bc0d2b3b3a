#include "client/workspace/survey.h"

#include <unistd.h>

#include <bit>
#include <cstring>
#include <set>

#include "client/git/scratch_repository.h"
#include "client/workspace/parallel.h"
#include "common/base/error.h"
#include "common/base/units.h"
#include "common/stored/changes.h"

namespace cordon::client {
namespace {

// An ignored folder with this many entries or bytes is shown live.
constexpr uint64_t kLiveEntries = 1000;
constexpr uint64_t kLiveBytes = 64 * kMiB;
constexpr size_t kMostLiveFolders = 2000;

bool HasName(const ListedFolder& folder, std::string_view name) {
  return std::ranges::find(folder.entries, name, &FolderEntry::name) != folder.entries.end();
}

class Surveyor {
 public:
  Surveyor(const Environment& environment, const Folder& top, const std::vector<ListedFolder>& listing,
           bool is_repository, Covers& covers)
      : environment_(&environment),
        top_(&top),
        listing_(&listing),
        is_repository_(is_repository),
        covers_(&covers),
        owner_(StatusOf(top.fd())) {
    for (const auto& [path, cover] : covers) covered_folders_.insert(ParentOf(path));
  }

  Survey Take() {
    // Stamping stops at a folder with many entries if git ignores it. One with many bytes is known only then.
    MeasureEntries();
    ChooseLive([this](size_t index) { return entries_[index] >= kLiveEntries; });
    StampAll();
    for (size_t index = listing_->size() - 1; index > 0; --index) bytes_[parents_[index]] += bytes_[index];
    if (ChooseLive([this](size_t index) { return bytes_[index] >= kLiveBytes; })) StampAll();

    Survey survey{.live = {live_.begin(), live_.end()}};
    for (size_t index = 0; index < listing_->size(); ++index) {
      const bool is_below_empty = index > 0 && is_stored_empty_[parents_[index]];
      is_stored_empty_[index] = is_below_empty || IsStoredEmpty(PathOf(index));
      if (!is_below_empty)
        survey.folders.push_back({PathOf(index), is_stored_empty_[index] ? "" : std::move(stamps_[index])});
    }
    return survey;
  }

 private:
  const std::string& PathOf(size_t index) const { return (*listing_)[index].path; }

  // Whether the base has the folder, but nothing of what it holds.
  bool IsStoredEmpty(const std::string& path) const {
    const auto cover = covers_->find(path);
    return live_.contains(path) || (cover != covers_->end() && cover->second.kind == Cover::Kind::kHidden);
  }

  void MeasureEntries() {
    parents_.resize(listing_->size());
    entries_.resize(listing_->size());
    for (size_t index = 1; index < listing_->size(); ++index) {
      size_t parent = index - 1;
      while (!IsAtOrBelow(PathOf(index), PathOf(parent))) parent = parents_[parent];
      parents_[index] = parent;
    }
    for (size_t index = listing_->size(); index-- > 0;) {
      entries_[index] += (*listing_)[index].entries.size();
      if (index > 0) entries_[parents_[index]] += entries_[index];
    }
  }

  // Returns whether it chose any.
  bool ChooseLive(const std::function<bool(size_t)>& is_large) {
    if (IsOnRemoteFileSystem(top_->fd())) return false;  // The run could not be given such a folder.
    std::map<size_t, std::vector<std::string>> by_checkout;
    for (size_t index = 1; index < listing_->size() && !is_repository_; ++index) {
      if (!is_large(index) || IsInGitDir(PathOf(index))) continue;
      size_t checkout = parents_[index];
      while (checkout > 0 && !HasName((*listing_)[checkout], ".git")) checkout = parents_[checkout];
      if (asked_.insert(index).second) by_checkout[checkout].push_back(PathOf(index));
    }
    const size_t before = live_.size();
    for (const auto& [checkout, folders] : by_checkout) {
      if (!IsInLiveFolder(PathOf(checkout))) AddIgnored((*listing_)[checkout], folders);
    }
    return live_.size() > before;
  }

  bool IsInLiveFolder(std::string path) const {
    while (!path.empty() && !live_.contains(path)) path = ParentOf(path);
    return !path.empty();
  }

  void AddIgnored(const ListedFolder& checkout, const std::vector<std::string>& folders) {
    const fs::path top = top_->path() / checkout.path;
    const size_t skipped = checkout.path.empty() ? 0 : checkout.path.size() + 1;
    std::optional<ScratchRepository> stand_in;
    if (!HasName(checkout, ".git")) stand_in.emplace(*environment_);
    const Git git = stand_in ? stand_in->git().WithWorkTree(top) : Git::In(*environment_, top);
    // With the final slash, this also finds a folder that ignores all that it holds, as a virtualenv does.
    std::string names;
    for (const std::string& folder : folders) names += "./" + folder.substr(skipped) + '/' + '\0';
    const std::string ignored =
        git.ForQueries().Ask({"check-ignore", "--no-index", "-z", "--stdin"}, names).value_or("");

    Git::Words chosen;
    for (const std::string_view name : Items(ignored)) {
      if ((chosen.empty() || !name.substr(2).starts_with(chosen.back())) &&
          live_.size() + chosen.size() < kMostLiveFolders)
        chosen.emplace_back(name.substr(2));
    }
    if (chosen.empty()) return;
    Git::Words words = {"ls-files", "-z", "--"};
    words.insert(words.end(), chosen.begin(), chosen.end());
    const auto tracked = git.WithVariable("GIT_LITERAL_PATHSPECS", "1").Ask(words);
    if (!tracked) return;
    const auto files = Items(*tracked);  // They are sorted.
    for (const std::string& name : chosen) {
      const auto next = std::ranges::lower_bound(files, name);
      const std::string path = Below(checkout.path, name.substr(0, name.size() - 1));
      if ((next != files.end() && next->starts_with(name)) || IsInLiveFolder(path) || IsStoredEmpty(path))
        continue;
      live_.erase(live_.lower_bound(path + '/'), live_.lower_bound(path + static_cast<char>('/' + 1)));
      live_.insert(path);
    }
  }

  void StampAll() {
    is_stored_empty_.assign(listing_->size(), false);
    bytes_.assign(listing_->size(), 0);
    stamps_.assign(listing_->size(), "");
    for (size_t index = 1; index < listing_->size(); ++index)
      is_stored_empty_[index] = is_stored_empty_[parents_[index]] || IsStoredEmpty(PathOf(index));
    std::vector<std::vector<std::string>> unreadable(listing_->size());
    InParallel(listing_->size(), [&](size_t index) {
      if (!is_stored_empty_[index]) StampFolder(index, unreadable[index]);
    });
    for (const auto& paths : unreadable) {
      for (const std::string& path : paths) (*covers_)[path] = {path};
    }
  }

  void StampFolder(size_t index, std::vector<std::string>& unreadable) {
    const auto& [path, entries] = (*listing_)[index];
    const Fd folder = top_->TryOpen(path, O_PATH | O_DIRECTORY);
    const bool holds_objects = (is_repository_ || IsInGitDir(path)) && ("/" + path).contains("/objects/") &&
                               !path.contains("refs/") && !path.contains("/info");
    const bool has_covers = covered_folders_.contains(path);
    for (const FolderEntry& entry : entries) {
      const auto status = StatusAt(*folder, entry.name);
      const FileState state = FileState::Of(status);
      if (!state.Exists() || entry.name.starts_with(kOwnPrefix)) continue;
      Stamp stamp{.mode = (state.mode & S_IFMT) | state.Permissions(), .size = state.size};
      const auto cover = has_covers ? covers_->find(Below(path, entry.name)) : covers_->end();
      const auto is_covered_as = [&](Cover::Kind kind) {
        return cover != covers_->end() && cover->second.kind == kind;
      };
      if (is_covered_as(Cover::Kind::kHidden) || !MayRead(*folder, entry.name, *status)) {
        stamp = {Stamp::Kind::kHidden, (state.mode & S_IFMT) | S_IRWXU};
        unreadable.push_back(Below(path, entry.name));
      } else if (is_covered_as(Cover::Kind::kReplaced)) {
        stamp = {Stamp::Kind::kReplaced, stamp.mode, cover->second.content.size(),
                 std::hash<std::string>()(cover->second.content)};
      } else if (state.IsFolder()) {
        if (live_.contains(Below(path, entry.name))) stamp.kind = Stamp::Kind::kLive;
      } else if (holds_objects && S_ISREG(state.mode)) {
        stamp = {Stamp::Kind::kObject, stamp.mode, state.size, status->st_ino};
      } else {
        stamp = {
            Stamp::Kind::kCopied,        stamp.mode, state.size, status->st_ino, Nanoseconds(status->st_mtim),
            Nanoseconds(status->st_ctim)};
      }
      bytes_[index] += stamp.size;
      AppendStamp(stamps_[index], entry.name, stamp);
    }
  }

  // For root, the folder's owner stands in for the caller.
  bool MayRead(int folder, const std::string& name, const struct stat& status) const {
    const mode_t wanted = S_ISDIR(status.st_mode) ? R_OK | X_OK : R_OK;
    const auto grants = [&](int shift) { return ((status.st_mode >> shift) & wanted) == wanted; };
    if (S_ISLNK(status.st_mode)) return true;
    if (status.st_uid == (caller_ == 0 ? owner_.st_uid : caller_)) return grants(6);
    if (caller_ == 0) return grants(status.st_gid == owner_.st_gid ? 3 : 0);
    return faccessat(folder, name.c_str(), static_cast<int>(wanted), 0) == 0;
  }

  const Environment* environment_;
  const Folder* top_;
  const std::vector<ListedFolder>* listing_;
  bool is_repository_;
  Covers* covers_;
  struct stat owner_;
  uid_t caller_ = geteuid();
  std::set<std::string> covered_folders_;
  std::set<std::string> live_;
  std::set<size_t> asked_;
  // Each has an item for each listed folder. The counts take in all that lies below it.
  std::vector<size_t> parents_;
  std::vector<uint64_t> entries_;
  std::vector<uint64_t> bytes_;
  std::vector<bool> is_stored_empty_;
  std::vector<std::string> stamps_;
};

}  // namespace

void AppendStamp(std::string& stamps, std::string_view name, const Stamp& stamp) {
  const auto bytes = std::bit_cast<std::array<char, sizeof stamp>>(stamp);
  stamps.append(bytes.data(), bytes.size()).append(name).push_back('\0');
}

std::map<std::string_view, Stamp> ParseStamps(std::string_view stamps) {
  std::map<std::string_view, Stamp> parsed;
  while (!stamps.empty()) {
    const size_t end = stamps.find('\0', sizeof(Stamp));
    if (end == std::string_view::npos) Fail(Code::kDamaged, "a base's list of files is damaged");
    std::memcpy(static_cast<void*>(&parsed[stamps.substr(sizeof(Stamp), end - sizeof(Stamp))]), stamps.data(),
                sizeof(Stamp));
    stamps.remove_prefix(end + 1);
  }
  return parsed;
}

Survey Survey::Take(const Environment& environment, const Folder& top,
                    const std::vector<ListedFolder>& listing, bool is_repository, Covers& covers) {
  return Surveyor(environment, top, listing, is_repository, covers).Take();
}

}  // namespace cordon::client
