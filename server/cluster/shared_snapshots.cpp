#include "server/cluster/shared_snapshots.h"

#include <unistd.h>

#include "client/session/snapshots.h"
#include "client/workspace/project.h"
#include "server/base/records.h"

namespace cordon::server {
namespace {

// Its template is published when it is whole, and that takes no node so long.
constexpr std::chrono::hours kStrayExportKept{24};

}  // namespace

void ExportToFile(const Instance& instance, const std::string& snapshot, const fs::path& file) {
  const fs::path draft = file.native() + ".new";
  const OnExit tidy([&] { unlink(draft.c_str()); });
  const Fd stream = Open(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  client::ExportSnapshot(instance, client::StoredSnapshot(instance, snapshot), *stream);
  Check(fsync(*stream), "write {}", file.native());
  fs::rename(draft, file);
}

void ImportFromFile(const Instance& instance, const fs::path& file, const std::string& snapshot) {
  client::ImportSnapshot(instance, *Open(file, O_RDONLY), snapshot, client::ExportedBy::kOwnCluster);
}

void RemoveLocalSnapshot(const Instance& instance, const std::string& snapshot) {
  try {
    client::StoredSnapshot::Remove(instance, snapshot);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
}

SharedSnapshots::SharedSnapshots(const Executor& executor, Instance instance, const fs::path& shared)
    : instance_(std::move(instance)), folder_(shared / "snapshots"), fetched_(executor) {
  MakeFolder(folder_, 0700);
}

Task<> SharedSnapshots::Publish(std::string snapshot) {
  co_await client::RunOffLoop([&] { ExportToFile(instance_, snapshot, folder_ / snapshot); });
}

Task<> SharedSnapshots::Fetch(std::string snapshot) {
  while (fetching_.contains(snapshot)) co_await fetched_.Wait();
  if (fs::exists(client::SnapshotsFolder(instance_) / snapshot)) co_return;
  fetching_.insert(snapshot);
  const OnExit done([&] {
    fetching_.erase(snapshot);
    fetched_.Notify();
  });
  co_await client::RunOffLoop([&] { ImportFromFile(instance_, folder_ / snapshot, snapshot); });
}

Task<> SharedSnapshots::Remove(std::string snapshot) {
  co_await client::RunOffLoop([&] { fs::remove(folder_ / snapshot); });
}

Task<> SharedSnapshots::KeepOnly(std::set<std::string> snapshots) {
  const std::vector<std::string> copies = client::StoredSnapshot::Names(instance_);
  co_await client::RunOffLoop([&] {
    for (const std::string& name : copies) {
      if (name.starts_with(Template::kSnapshotPrefix) && !snapshots.contains(name))
        RemoveLocalSnapshot(instance_, name);
    }
    for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
      if (!snapshots.contains(file.path().filename()) &&
          file.last_write_time() + kStrayExportKept < fs::file_time_type::clock::now()) {
        fs::remove(file);
      }
    }
  });
}

}  // namespace cordon::server
