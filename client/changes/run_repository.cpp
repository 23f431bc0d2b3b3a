#include "client/changes/run_repository.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/sys/checksum.h"

namespace cordon::client {

RunRepository::RunRepository(const Environment& environment, const TreeView& view, std::string dir,
                             const RepositoryFormat& format)
    : view_(&view), dir_(std::move(dir)), scratch_(environment, format) {
  const auto copy = [&](const std::string& path) {
    Copy(path, path.substr(dir_.empty() ? 0 : dir_.size() + 1));
  };
  for (const char* file : {"packed-refs", "refs/stash", "logs/refs/stash"}) copy(Below(dir_, file));
  for (const char* folder : {"refs/heads", "refs/tags", "reftable"})
    view.ForEachFile(Below(dir_, folder), copy);
}

void RunRepository::Copy(const std::string& path, const fs::path& target) const {
  if (!S_ISREG(view_->Peek(path).mode) || target.native().size() > PATH_MAX / 2) return;
  const Version version = view_->At(path);
  // Version 1 of the kept changes has no old version of what the user has changed since.
  if (const auto bytes = version.TryRead()) {
    const Fd file = scratch_.folder().Create(target);
    CopyExtent(bytes->extent, *file, 0);
    Check(ftruncate(*file, static_cast<off_t>(bytes->extent.size)), "copy {}", path);
  }
}

void RunRepository::AddObjects(const PatchedView& changed) const {
  const std::string prefix = Below(dir_, "objects/");
  for (auto added = changed.versions().lower_bound(prefix);
       added != changed.versions().end() && added->first.starts_with(prefix); ++added) {
    const std::string name = added->first.substr(prefix.size());
    const bool is_loose =
        name.size() > 3 && name[2] == '/' && IsMadeOf(name.substr(0, 2) + name.substr(3), "");
    if (!is_loose && !(name.starts_with("pack/") && name.ends_with(".pack"))) continue;
    Copy(added->first, is_loose ? "objects/" + name : "incoming");
    if (is_loose || !fs::exists(scratch_.path() / "incoming")) continue;
    const fs::path pack = scratch_.path() / "objects/pack" / fmt::format("pack-{}.pack", Checksum(name));
    fs::rename(scratch_.path() / "incoming", pack);
    scratch_.git().Try({"index-pack", pack});  // If it fails, what needs the pack fails its check.
  }
}

Refs RunRepository::ListRefs() const {
  // The type takes a look at the object, and one that is missing would end the listing.
  const std::string names =
      scratch_.git()
          .Ask({"for-each-ref", "--format=%(objectname) %(refname) %(symref)", "refs/heads", "refs/tags"})
          .value_or("");
  const std::string typed = scratch_.git()
                                .Ask({"cat-file", "--batch-check=%(objectname) %(objecttype) %(rest)"}, names)
                                .value_or("");
  const auto lines = Items(names, '\n');
  const auto types = Items(typed, '\n');
  std::string listing;
  for (size_t i = 0; i < lines.size() && i < types.size(); ++i) {
    const auto words = Split(lines[i], ' ');
    const auto type = Split(types[i], ' ').at(1);
    listing +=
        fmt::format("{} {} {} {}\n", words.at(1), words[0], type == "missing" ? "commit" : type, words.at(2));
  }
  return ParseRefs(listing);
}

// Each checkout gets a git folder of its own, as a linked worktree has.
Git RunRepository::Enter(const std::string& own) const {
  const fs::path below = fs::path("worktrees") / Checksum(own);
  if (!fs::exists(scratch_.path() / below)) {
    WriteAll(*scratch_.folder().Create(below / "commondir"), "../..\n", "a git folder");
    for (const auto& [name, type] : view_->List(own)) {
      if (name == "HEAD" || name == "index" || name.starts_with("sharedindex."))
        Copy(Below(own, name), below / name);
    }
    view_->ForEachFile(Below(own, "reftable"),
                       [&](const std::string& path) { Copy(path, below / "reftable" / LastName(path)); });
  }
  return scratch_.git().WithVariable("GIT_DIR", scratch_.path() / below);
}

std::optional<Head> RunRepository::HeadOf(const std::string& own) const {
  Head head = Head::Of(Enter(own));
  const bool is_sound = head.branch.empty() ? !head.commit.empty() : head.branch.starts_with("refs/heads/");
  return is_sound ? std::optional(std::move(head)) : std::nullopt;
}

std::optional<Entries> RunRepository::IndexOf(const std::string& own) const {
  const auto listing = Enter(own).Ask({"ls-files", "--stage", "-z"});
  return listing ? std::optional(ParseEntries(*listing)) : std::nullopt;
}

std::optional<std::string> RunRepository::IndexTreeOf(const std::string& own) const {
  if (!S_ISREG(view_->Peek(Below(own, "index")).mode)) return std::nullopt;
  const std::string tree = Enter(own).AskLine({"write-tree", "--missing-ok"});
  return tree.empty() ? std::nullopt : std::optional(tree);
}

}  // namespace cordon::client
