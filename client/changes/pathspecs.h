#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/changes/kept_changes.h"

namespace cordon::client {

// Git's pathspecs, for the trees of one run. They start from the current folder if that is in a tree, and
// otherwise from the workspace's top.
class Pathspecs {
 public:
  Pathspecs(const KeptChanges& kept, std::vector<std::string> given);

  bool empty() const { return given_.empty(); }
  // The edits that match, and those of the folders above them.
  std::vector<Edit> Select(const KeptTree& tree);
  // The paths of the tree that are named without a wildcard.
  std::vector<std::string> Literals(const KeptTree& tree) const;
  // Throws if one that is not an exclusion has matched nothing in any tree.
  void RequireMatches() const;

 private:
  std::optional<std::string> Resolve(const KeptTree& tree, const std::string& given) const;
  std::set<std::string> AskGit(const KeptTree& tree, const std::vector<std::string>& specs) const;

  const KeptChanges* kept_;
  std::vector<std::string> given_;
  fs::path start_;
  std::set<std::string> matched_;
};

}  // namespace cordon::client
