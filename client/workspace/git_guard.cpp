#include "client/workspace/git_guard.h"

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "client/workspace/folder.h"
#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/stored/changes.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

// Past this many, all the new objects of a batch that fails are set aside.
constexpr int kMostFailedChecks = 500;

Git GitAt(const Environment& environment, const fs::path& git_dir) {
  return Git::In(environment, git_dir).WithVariable("GIT_DIR", git_dir);
}

std::string ListReplacements(const Git& git) {
  return git.ForQueries()
      .Ask({"for-each-ref", "--format=%(refname) %(objectname)", "refs/replace/"})
      .value_or("");
}

Fd OpenIndex(const fs::path& git_dir) {
  Fd index(open((git_dir / "index").c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return index && S_ISREG(StatusOf(*index).st_mode) ? std::move(index) : Fd();
}

Extent WholeOf(const Fd& file) {
  return {*file, 0, file ? static_cast<uint64_t>(StatusOf(*file).st_size) : 0};
}

// From `ls-files -v -z`: the entries that git does not compare with the work tree.
std::set<std::string> SkippedByStatus(std::string_view listing) {
  std::set<std::string> entries;
  for (const std::string_view item : Items(listing)) {
    if (!item.starts_with('H') && !item.starts_with('M')) entries.emplace(item);
  }
  return entries;
}

// Git believes the name of a loose object, a pack's index and its own caches, and checks none of them.
class ObjectCheck {
 public:
  ObjectCheck(const Environment& environment, const fs::path& git_dir, int64_t since_ns)
      : objects_(git_dir / "objects"), since_ns_(since_ns) {
    std::error_code absent;
    if (!fs::is_directory(fs::symlink_status(objects_, absent))) return;
    for (const char* cache : {"info/commit-graph", "info/commit-graphs",
                              "info/commit-graphs/commit-graph-chain", "pack/multi-pack-index"}) {
      if (IsNew(cache) && Folder(objects_).TryOpen(cache, O_PATH)) RemoveTree(objects_ / cache);
    }
    const Folder objects(objects_);
    const auto packs = NewPacks(objects);
    const auto loose = NewLooseObjects(objects);
    if (packs.empty() && loose.empty()) return;
    const RepositoryFormat format =
        RepositoryFormat::Of(environment, ReadSmallFile(AT_FDCWD, git_dir / "config"));
    const ScratchRepository scratch(environment, format);
    for (const std::string& index : packs) {
      if (!scratch.git().Ask({"verify-pack", objects_ / index})) forged.push_back(objects_ / index);
    }
    CheckLoose(environment, format, loose);
  }

  std::vector<fs::path> forged;

 private:
  // Returns their indexes, and removes what git would make again from them.
  std::vector<std::string> NewPacks(const Folder& objects) const {
    std::vector<std::string> packs;
    for (const FolderEntry& entry : ListFolder(*objects.TryOpen("pack", O_PATH | O_DIRECTORY))) {
      const std::string path = "pack/" + entry.name;
      if (path.ends_with(".idx") && (IsNew(path) || IsNew(fs::path(path).replace_extension("pack"))))
        packs.push_back(path);
      if ((path.ends_with(".bitmap") || path.ends_with(".rev")) && IsNew(path)) fs::remove(objects_ / path);
    }
    return packs;
  }

  std::vector<std::string> NewLooseObjects(const Folder& objects) const {
    std::vector<std::string> loose;
    for (const FolderEntry& folder : ListFolder(objects.fd())) {
      if (folder.name.size() != 2) continue;
      for (const FolderEntry& entry : ListFolder(*objects.TryOpen(folder.name, O_PATH | O_DIRECTORY))) {
        const std::string path = Below(folder.name, entry.name);
        if (entry.name.size() >= 38 && IsMadeOf(entry.name, "") && IsNew(path)) loose.push_back(path);
      }
    }
    return loose;
  }

  bool IsNew(const std::string& path) const {
    const auto status = StatusAt(AT_FDCWD, objects_ / path);
    return status && Nanoseconds(status->st_ctim) >= since_ns_;
  }

  static bool IndexAnew(const ScratchRepository& scratch) {
    const auto entries = ListFolder(*Open(scratch.path(), O_PATH));
    const auto pack =
        std::ranges::find_if(entries, [](const FolderEntry& entry) { return entry.name.ends_with(".pack"); });
    if (pack == entries.end()) return false;
    fs::rename(scratch.path() / pack->name, scratch.path() / "objects/pack" / pack->name);
    return scratch.git().Ask({"index-pack", scratch.path() / "objects/pack" / pack->name}).has_value();
  }

  // Two objects that are stored under each other's ids would pass a check of the ids alone.
  static std::string ContentsChecksum(const ScratchRepository& scratch, const std::string& ids) {
    const Fd contents = scratch.folder().Create("contents");
    scratch.git().Stream({"cat-file", "--batch"}, MemoryFile(ids), Duplicate(*contents));
    return Checksum(WholeOf(contents));
  }

  // Packing and indexing them gives each the id that its content has.
  void CheckLoose(const Environment& environment, const RepositoryFormat& format,
                  std::span<const std::string> paths) {
    if (paths.empty()) return;
    const ScratchRepository source(environment, format);
    const ScratchRepository target(environment, format);
    std::string ids;
    for (const std::string& path : paths) {
      fs::create_directories((source.path() / "objects" / path).parent_path());
      if (fs::is_regular_file(objects_ / path))
        fs::create_symlink(objects_ / path, source.path() / "objects" / path);
      ids += Replaced(path, "/", "") + "\n";
    }
    const bool is_read =
        source.git().Ask({"pack-objects", "--window=0", "--compression=0", target.path() / "pack"}, ids) &&
        IndexAnew(target);
    if (is_read && !target.git().Run({"cat-file", "--batch-check"}, ids).contains(" missing\n") &&
        ContentsChecksum(source, ids) == ContentsChecksum(target, ids))
      return;
    if (paths.size() == 1 || ++failed_checks_ > kMostFailedChecks) {
      for (const std::string& path : paths) forged.push_back(objects_ / path);
      return;
    }
    CheckLoose(environment, format, paths.first(paths.size() / 2));
    CheckLoose(environment, format, paths.subspan(paths.size() / 2));
  }

  fs::path objects_;
  int64_t since_ns_;
  int failed_checks_ = 0;
};

}  // namespace

GitGuard::GitGuard(const Environment& environment, const fs::path& git_dir) : environment_(&environment) {
  std::error_code absent;
  if (fs::exists(git_dir / "refs/replace", absent) || fs::exists(git_dir / "packed-refs", absent) ||
      fs::exists(git_dir / "reftable", absent))
    replacements_ = ListReplacements(GitAt(environment, git_dir));
  index_ = TextOf(WholeOf(OpenIndex(git_dir)));
}

void GitGuard::Sweep(const fs::path& git_dir, int64_t since_ns, std::vector<std::string>& notices) const {
  for (const fs::path& forged : ObjectCheck(*environment_, git_dir, since_ns).forged) {
    const fs::path aside =
        git_dir / fmt::format("{}.from-cordon-{}", forged.filename().native(), RandomHex(2));
    fs::rename(forged, aside);
    notices.push_back(fmt::format("git: {} does not match its content, so it is moved to {}; run git fsck",
                                  forged.native(), aside.native()));
  }
  const Git git = GitAt(*environment_, git_dir);
  const std::string replacements = fs::exists(git_dir / "commondir") ? "" : ListReplacements(git);
  const auto old_lines = Items(replacements_, '\n');
  const std::set<std::string_view> old(old_lines.begin(), old_lines.end());
  std::string commands;
  std::vector<std::string> removed;
  for (const std::string_view line : Items(replacements, '\n')) {
    if (!old.contains(line))
      commands += "delete " + removed.emplace_back(line.substr(0, line.find(' '))) + "\n";
  }
  if (!removed.empty()) {
    git.Run({"update-ref", "--no-deref", "--stdin"}, commands);
    notices.push_back(fmt::format("git: removed {}, which would show another history than the real one",
                                  FirstFew(removed, 5)));
  }
  if (TextOf(WholeOf(OpenIndex(git_dir))) != index_) SweepIndex(git_dir, notices);
}

void GitGuard::SweepIndex(const fs::path& git_dir, std::vector<std::string>& notices) const {
  const Git git = GitAt(*environment_, git_dir).WithWorkTree(git_dir);
  const ScratchRepository scratch(
      *environment_, RepositoryFormat::Of(*environment_, ReadSmallFile(AT_FDCWD, git_dir / "config")));
  if (!index_.empty()) WriteFile(scratch.path() / "index", index_);
  const auto before = SkippedByStatus(scratch.git()
                                          .WithVariable("GIT_OBJECT_DIRECTORY", git_dir / "objects")
                                          .Ask({"ls-files", "-v", "-z"})
                                          .value_or(""));
  const std::string listing = git.Ask({"ls-files", "-v", "-z"}).value_or("");
  const auto is_safe = [&](std::string_view item) {
    return IsPlainPath(item.substr(2)) && !IsInGitDir(item.substr(2)) &&
           (item.starts_with('H') || item.starts_with('M') || before.contains(std::string(item)));
  };
  if (std::ranges::all_of(Items(listing), is_safe)) return;

  // Git passes over each path that is not safe, and sets no flag.
  const Git rebuilding = git.WithVariable("GIT_INDEX_FILE", git_dir / "index.rebuilt");
  fs::remove(git_dir / "index.rebuilt");
  rebuilding.Run({"read-tree", "--empty"});
  rebuilding.Run({"update-index", "-z", "--index-info"}, git.Run({"ls-files", "--stage", "-z"}));
  std::map<std::string, std::string> flagged;
  const std::string kept = rebuilding.Run({"ls-files", "-z"});
  const auto kept_paths = Items(kept);  // They are sorted.
  for (const std::string& item : before) {
    if (std::ranges::binary_search(kept_paths, std::string_view(item).substr(2)))
      flagged[item[0] == 'h' ? "--assume-unchanged" : "--skip-worktree"] += item.substr(2) + '\0';
  }
  for (const auto& [flag, paths] : flagged) rebuilding.Try({"update-index", flag, "-z", "--stdin"}, paths);
  fs::rename(git_dir / "index.rebuilt", git_dir / "index");
  notices.push_back(fmt::format(
      "git: rebuilt {}/index, which hid files from git status or named paths outside the work tree",
      git_dir.native()));
}

}  // namespace cordon::client
