#pragma once

#include <map>
#include <set>
#include <string>

#include "client/git/git.h"
#include "common/base/owned.h"

namespace cordon::client {

// Removes a file, or a folder with all that it holds, whatever their modes. It follows no link.
void RemoveTree(const fs::path& path);

// A folder of our own in the caller's TMPDIR.
class TemporaryFolder : Immovable {
 public:
  explicit TemporaryFolder(const Environment& environment);
  ~TemporaryFolder();

  const fs::path& path() const { return path_; }
  // Makes an empty file, and the folders above it.
  Fd Create(const fs::path& below, mode_t mode = 0600) const;

 private:
  fs::path path_;
};

// How a repository stores its objects and refs. Only values that we know are ever set.
struct RepositoryFormat {
  bool is_sha256 = false;
  bool has_reftable = false;

  static RepositoryFormat Of(const Environment& environment, std::string_view config);
};

// "MODE ID" for each path, as in a tree. An index has several, with their stages, for a path in conflict.
using Entries = std::map<std::string, std::string>;

// From the output of `ls-files --stage -z` or `ls-tree -r -z`.
Entries ParseEntries(std::string_view listing);
// As `update-index -z --index-info` takes it. An empty entry removes the path.
std::string IndexInfo(const std::string& path, std::string_view entry, const RepositoryFormat& format);

// A repository with no configuration but ours, where git can read and merge what no one has vouched for.
class ScratchRepository : Immovable {
 public:
  explicit ScratchRepository(const Environment& environment, const RepositoryFormat& format = {});

  const Git& git() const { return git_; }
  const TemporaryFolder& folder() const { return folder_; }
  const fs::path& path() const { return folder_.path(); }
  // Lets it read another repository's objects.
  void Borrow(const fs::path& objects) const;
  void ResetHead() const;

  // Each returns the object's id.
  std::string WriteTree(const Entries& entries) const;
  std::string Commit(const std::string& tree, const std::vector<std::string>& parents = {}) const;

  // The old and the new entry of each path that differs. An absent one is empty.
  std::map<std::string, std::pair<std::string, std::string>> Compare(const std::string& from,
                                                                     const std::string& to) const;

  struct Merged {
    std::string tree;  // With markers in the files that conflict.
    std::set<std::string> conflicts;
  };
  // The .gitattributes of `work_tree`, if there is one, choose how each file is merged.
  Merged MergeCommits(const std::string& ours, const std::string& theirs,
                      const fs::path& work_tree = {}) const;
  Merged MergeTrees(const std::string& base, const std::string& ours, const std::string& theirs,
                    const fs::path& work_tree = {}) const;

 private:
  TemporaryFolder folder_;
  RepositoryFormat format_;
  Git git_;
};

}  // namespace cordon::client
