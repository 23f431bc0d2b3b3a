#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/stored/changes.h"

namespace cordon::client {

// The version of a file that an apply took from a run.
struct AppliedFile {
  FileState state;
  std::optional<uint64_t> offset;  // In the ledger's file of contents. Unset if the run has no later version.
  std::string source;              // Or the base has the content, at this path.
};
CORDON_FIELDS(AppliedFile, state, offset, source)

// What has been applied of one run. The next apply merges from there, so it brings only what is new. This is
// a stored format.
struct Ledger {
  std::map<std::string, std::map<std::string, AppliedFile>> files;  // By tree, and then by path.
  // By git folder, and then by ref, by "HEAD", by "index/PATH", by "stash/ID" or by "branch/NAME".
  std::map<std::string, std::map<std::string, std::string>> git;
};
CORDON_FORMAT(Ledger, ("ledger", 1), files, git)

}  // namespace cordon::client
