#pragma once

#include <set>

#include "client/host/async_io.h"
#include "common/host/instance.h"

namespace cordon::server {

// Both block. The file is whole and on the disk once it has its name.
void ExportToFile(const Instance& instance, const std::string& snapshot, const fs::path& file);
void ImportFromFile(const Instance& instance, const fs::path& file, const std::string& snapshot);
// Blocks. Does nothing if this host has no such snapshot.
void RemoveLocalSnapshot(const Instance& instance, const std::string& snapshot);

// The templates' snapshots, as exports in the shared storage. A node keeps a copy of each that it has used.
class SharedSnapshots {
 public:
  SharedSnapshots(const Executor& executor, Instance instance, const fs::path& shared);

  Task<> Publish(std::string snapshot);
  Task<> Fetch(std::string snapshot);
  Task<> Remove(std::string snapshot);
  // Removes this node's other copies, and the other exports that a crash left long ago.
  Task<> KeepOnly(std::set<std::string> snapshots);

 private:
  Instance instance_;
  fs::path folder_;
  std::set<std::string> fetching_;
  Signal fetched_;
};

}  // namespace cordon::server
