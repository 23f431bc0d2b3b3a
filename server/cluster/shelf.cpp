#include "server/cluster/shelf.h"

#include <cstdio>

#include "server/cluster/shared_files.h"

namespace cordon::server {
namespace {

constexpr const char* kShelvedRecord = "sandbox.json";

// A free folder is named ID.NONCE, so that no node takes it for one that it has read before.
std::string IdOfShelved(const std::string& name) { return name.substr(0, name.find('.')); }

}  // namespace

Shelf::Shelf(const fs::path& shared, const std::string& node)
    : free_(shared / "shelf"), claimed_(shared / "claimed" / node) {
  MakeFolder(free_, 0700);
  MakeFolder(claimed_, 0700);
}

std::map<std::string, SandboxRecord> Shelf::List(std::string& problem) {
  std::map<std::string, SandboxRecord> read;
  std::map<std::string, SandboxRecord> records;
  for (const std::string& name : NamesIn(free_)) {
    try {
      const auto record =
          read_.contains(name) ? read_.at(name) : ReadShared<SandboxRecord>(free_ / name / kShelvedRecord);
      if (record) records[IdOfShelved(name)] = read[name] = *record;
    } catch (const Error& error) {
      problem = error.what();  // It may be from a later release, whose nodes can take it.
    }
  }
  read_ = std::move(read);
  return records;
}

std::vector<std::string> Shelf::Claimed() const { return NamesIn(claimed_); }

std::optional<SandboxRecord> Shelf::Claim(const std::string& id) const {
  for (const std::string& name : NamesIn(free_)) {
    // NFS can report a failure for a rename that it did, so only the outcome counts.
    if (IdOfShelved(name) == id) std::rename((free_ / name).c_str(), FolderOf(id).c_str());
  }
  return ReadShared<SandboxRecord>(FolderOf(id) / kShelvedRecord);
}

void Shelf::Seal(const SandboxRecord& record) const {
  StoreFile(FolderOf(record.id) / kShelvedRecord, Serialized(record));
}

void Shelf::Release(const std::string& id) const {
  if (!fs::exists(FolderOf(id) / kShelvedRecord)) {
    Remove(id);
    return;
  }
  std::error_code failure;
  fs::rename(FolderOf(id), free_ / fmt::format("{}.{}", id, RandomHex(4)), failure);
  if (failure && fs::exists(FolderOf(id)))
    throw fs::filesystem_error("shelve a sandbox", FolderOf(id), failure);
}

void Shelf::ReleaseAll() const {
  for (const std::string& id : Claimed()) Release(id);
}

void Shelf::Remove(const std::string& id) const {
  fs::remove(FolderOf(id) / kShelvedRecord);
  fs::remove_all(FolderOf(id));
}

}  // namespace cordon::server
