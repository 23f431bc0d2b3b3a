#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "client/views/tree_view.h"

namespace cordon::client {

// The innermost folder above the path that has a .git, or else the top.
class CheckoutFinder {
 public:
  explicit CheckoutFinder(const TreeView& view) : view_(&view) {}
  const std::string& Of(const std::string& path);

 private:
  const TreeView* view_;
  std::map<std::string, std::string> by_folder_;
};

// Asks git which of the paths match the .gitignore files of `view`, or the user's own excludes for the folder
// at `top`. A folder's path has a final slash, here and in the result. Whether git tracks a path is not
// considered.
std::set<std::string> MatchIgnoreRules(const Environment& environment, const fs::path& top,
                                       const TreeView& view, const std::vector<std::string>& paths);

}  // namespace cordon::client
