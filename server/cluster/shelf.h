#pragma once

#include <map>

#include "common/sys/files.h"
#include "server/base/records.h"

namespace cordon::server {

// Sandboxes that are on no node, each as a folder in the shared storage. A node claims one by renaming that
// folder, so no two ever have the same. All these calls block.
class Shelf {
 public:
  static constexpr const char* kSnapshot = "snapshot";
  static constexpr const char* kTallies = "tallies";

  Shelf(const fs::path& shared, const std::string& node);

  // By their ids. It reads only what it has not read before, and is for one thread at a time.
  // One that cannot be read is left out, and named in `problem`.
  std::map<std::string, SandboxRecord> List(std::string& problem);

  // Where a sandbox is while this node has it.
  fs::path FolderOf(const std::string& id) const { return claimed_ / id; }
  std::vector<std::string> Claimed() const;
  // Unset if another node was quicker.
  std::optional<SandboxRecord> Claim(const std::string& id) const;
  // Completes a folder that the caller has filled.
  void Seal(const SandboxRecord& record) const;
  // One that is not sealed is removed.
  void Release(const std::string& id) const;
  void Remove(const std::string& id) const;
  // For a node that will never come back.
  void ReleaseAll() const;

 private:
  fs::path free_;
  fs::path claimed_;
  std::map<std::string, SandboxRecord> read_;  // By the folder's name.
};

}  // namespace cordon::server
