#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/changes/kept_changes.h"
#include "client/journal/file_swap.h"

namespace cordon::client {

struct FileMerge {
  std::vector<FileStep> steps;  // A folder comes before what it holds.
  // Why each path conflicts. The steps have markers for it if they can, and otherwise leave it alone.
  std::map<std::string, std::string> conflicts;
  std::vector<std::string> hidden_kept;  // Files that the run could not see, in a folder that it removed.
};

// Merges the edits into the user's folder as it is now, three ways and by content. It changes nothing. Where
// both sides have touched a file, or moved one, git merges.
FileMerge MergeFiles(const Environment& environment, const KeptTree& tree, const std::vector<Edit>& edits);

}  // namespace cordon::client
