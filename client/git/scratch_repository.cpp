#include "client/git/scratch_repository.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

constexpr std::string_view kConfig = R"([user]
name = Cordon
email = cordon@cordon.invalid
[core]
repositoryFormatVersion = 1
attributesFile = /dev/null
commitGraph = false
fsync = none
multiPackIndex = false
protectHFS = false
protectNTFS = false
quotePath = false
[extensions]
)";

}  // namespace

void RemoveTree(const fs::path& path) {
  std::error_code failed;
  fs::remove_all(path, failed);
  if (!failed) return;
  const auto open_up = [](int folder, const std::string& /*path*/, std::vector<FolderEntry>& entries) {
    for (const FolderEntry& entry : entries) {
      if (entry.type == S_IFDIR)
        std::ignore = fchmodat(folder, entry.name.c_str(), S_IRWXU, AT_SYMLINK_NOFOLLOW);
    }
  };
  std::ignore = fchmodat(AT_FDCWD, path.c_str(), S_IRWXU, AT_SYMLINK_NOFOLLOW);
  TreeWalk{open_up}.From(*Open(path, O_PATH | O_NOFOLLOW));
  fs::remove_all(path);
}

TemporaryFolder::TemporaryFolder(const Environment& environment)
    : path_(environment.Absolute(environment.Get("TMPDIR").empty() ? "/tmp" : environment.Get("TMPDIR")) /
            ("cordon-" + RandomHex(8))) {
  Check(mkdir(path_.c_str(), 0700), "make {}", path_.native());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Fd TemporaryFolder::Create(const fs::path& below, mode_t mode) const {
  fs::create_directories((path_ / below).parent_path());
  return Open(path_ / below, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW, mode);
}

RepositoryFormat RepositoryFormat::Of(const Environment& environment, std::string_view config) {
  if (!Lowercase(config).contains("extensions")) return {};
  const std::string settings = Git::In(environment, "/")
                                   .ForQueries()
                                   .Ask({"config", "--file=-", "--null", "--list"}, config)
                                   .value_or("");
  const auto has = [&](std::string_view setting) { return std::ranges::count(Items(settings), setting) > 0; };
  return {has("extensions.objectformat\nsha256"), has("extensions.refstorage\nreftable")};
}

Entries ParseEntries(std::string_view listing) {
  Entries entries;
  for (const std::string_view item : Items(listing)) {
    const size_t tab = item.find('\t');
    const auto words = Split(item.substr(0, tab), ' ');
    if (tab == std::string_view::npos || words.size() != 3)
      Fail(Code::kToolFailed, "git listed an entry in an unknown form");
    const bool is_staged = words[2].size() == 1;
    std::string& entry = entries.emplace_hint(entries.end(), item.substr(tab + 1), "")->second;
    if (is_staged && words[2] != "0") {
      entry += fmt::format("{}{}", entry.empty() ? "" : ",", item.substr(0, tab));
    } else {
      entry = fmt::format("{} {}", words[0], words[is_staged ? 1 : 2]);
    }
  }
  return entries;
}

std::string IndexInfo(const std::string& path, std::string_view entry, const RepositoryFormat& format) {
  std::string info;
  const auto add = [&](std::string_view stage) { info += fmt::format("{}\t{}{}", stage, path, '\0'); };
  if (std::ranges::count(entry, ' ') != 1) add("0 " + std::string(format.is_sha256 ? 64 : 40, '0'));
  std::ranges::for_each(Items(entry, ','), add);
  return info;
}

ScratchRepository::ScratchRepository(const Environment& environment, const RepositoryFormat& format)
    : folder_(environment), format_(format), git_(Git::Isolated(environment, folder_.path())) {
  for (const char* part : {"objects/info", "objects/pack", "refs"}) fs::create_directories(path() / part);
  WriteFile(path() / "config",
            fmt::format("{}objectFormat = {}\n{}", kConfig, format.is_sha256 ? "sha256" : "sha1",
                        format.has_reftable ? "refStorage = reftable\n" : ""));
  ResetHead();
}

void ScratchRepository::ResetHead() const { WriteFile(path() / "HEAD", "ref: refs/heads/none\n"); }

void ScratchRepository::Borrow(const fs::path& objects) const {
  std::string quoted;
  for (const unsigned char byte : objects.native()) quoted += fmt::format("\\{:03o}", byte);
  WriteAll(*Open(path() / "objects/info/alternates", O_WRONLY | O_CREAT | O_APPEND, 0600),
           "\"" + quoted + "\"\n", "git's alternates");
}

std::string ScratchRepository::WriteTree(const Entries& entries) const {
  std::string info;
  for (const auto& [path, entry] : entries) info += IndexInfo(path, entry, format_);
  const Git git = git_.WithVariable("GIT_INDEX_FILE", path() / ("index-" + RandomHex(4)));
  // Git passes over a path that it does not like, and that change would then go unseen.
  if (const auto result = git.Try({"update-index", "-z", "--index-info"}, info);
      result.status != 0 || !result.errors.empty())
    Fail(Code::kToolFailed, "git does not take all the changes: {}", Trim(result.errors).substr(0, 400));
  return git.RunLine({"write-tree", "--missing-ok"});
}

std::string ScratchRepository::Commit(const std::string& tree,
                                      const std::vector<std::string>& parents) const {
  Git::Words words = {"commit-tree", tree, "-m", RandomHex(4)};
  for (const std::string& parent : parents) {
    if (!parent.empty()) words.insert(words.end(), {"-p", parent});
  }
  return git_.RunLine(words);
}

std::map<std::string, std::pair<std::string, std::string>> ScratchRepository::Compare(
    const std::string& from, const std::string& to) const {
  std::map<std::string, std::pair<std::string, std::string>> differences;
  if (from == to) return differences;
  const auto tree = [this](const std::string& id) { return id.empty() ? WriteTree({}) : id; };
  const std::string listing = git_.Run({"diff-tree", "-r", "-z", "--no-renames", tree(from), tree(to)});
  const auto items = Items(listing);
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    const auto words = Split(items[i].substr(1), ' ');
    const auto entry = [&](size_t side) {
      return words.at(side) == "000000" ? "" : fmt::format("{} {}", words[side], words.at(side + 2));
    };
    differences.try_emplace(differences.end(), std::string(items[i + 1]), entry(0), entry(1));
  }
  return differences;
}

ScratchRepository::Merged ScratchRepository::MergeCommits(const std::string& ours, const std::string& theirs,
                                                          const fs::path& work_tree) const {
  // The names of these refs label the conflict markers.
  git_.Run({"update-ref", "--stdin"},
           fmt::format("update refs/heads/yours {}\nupdate refs/heads/run {}\n", ours, theirs));
  const Git git = work_tree.empty() ? git_ : git_.WithWorkTree(work_tree);
  const auto result = git.Try({"merge-tree", "--write-tree", "-z", "--name-only", "--no-messages",
                               "--allow-unrelated-histories", "yours", "run"});
  const auto items = Items(result.output);
  if (result.status > 1 || items.empty()) {
    Fail(Code::kToolFailed, "git could not merge, which needs version 2.38 or later: {}",
         Trim(result.errors).substr(0, 400));
  }
  Merged merged{std::string(items.front()), {items.begin() + 1, items.end()}};
  if (result.status == 1 && merged.conflicts.empty())
    merged.conflicts.emplace(".");  // As for a folder that was split.
  return merged;
}

ScratchRepository::Merged ScratchRepository::MergeTrees(const std::string& base, const std::string& ours,
                                                        const std::string& theirs,
                                                        const fs::path& work_tree) const {
  const std::string parent = Commit(base);
  return MergeCommits(Commit(ours, {parent}), Commit(theirs, {parent}), work_tree);
}

}  // namespace cordon::client
