#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/git/scratch_repository.h"
#include "client/views/tree_view.h"
#include "common/base/units.h"

namespace cordon::client {

// A larger file is never given to git. It has no patch, and is merged only if one side has left it alone.
inline constexpr uint64_t kLargestBlob = 100 * kMiB;

using Files = std::map<std::string, Version>;

// Versions of files as git's objects, so that git can compare and merge them.
class BlobStore {
 public:
  explicit BlobStore(const Environment& environment) : scratch_(environment) {}

  const ScratchRepository& scratch() const { return scratch_; }
  // Returns a tree's id for each.
  std::vector<std::string> WriteTrees(const std::vector<const Files*>& trees);
  // The versions that entries of trees stand for, with the modes that git gives them.
  Files Read(const Entries& entries) const;

 private:
  ScratchRepository scratch_;
  std::map<std::string, Version> by_id_;
};

}  // namespace cordon::client
