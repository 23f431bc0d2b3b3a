#pragma once

#include <unistd.h>

#include <vector>

#include "common/protocol/document.h"
#include "common/sys/files.h"

namespace cordon::server {

// A folder with one file for each thing of a kind. This is all the database that the server has.
template <class T>
class Documents {
 public:
  explicit Documents(fs::path folder) : folder_(std::move(folder)) {
    if (!fs::is_directory(folder_)) MakeFolder(folder_, 0700);  // The keys' may be mounted read-only.
  }

  const fs::path& folder() const { return folder_; }
  fs::path FileOf(const std::string& id) const { return folder_ / (id + ".json"); }

  std::vector<T> ReadAll() const {
    std::vector<T> all;
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      try {
        // A power cut can empty one that was not synced.
        if (file.extension() == ".json" && !fs::is_empty(file))
          all.push_back(Deserialized<T>(ReadFile(file)));
      } catch (const std::exception& error) {
        Fail(Code::kDamaged, "{}: {}; repair it or remove it", file.native(), error.what());
      }
    }
    return all;
  }

  // For what does not outlive a reboot anyway, so it need not wait for the disk.
  void StoreWithoutSync(const std::string& id, const T& thing) const {
    ReplaceFile(FileOf(id), Serialized(thing));
  }
  void Store(const std::string& id, const T& thing) const { StoreFile(FileOf(id), Serialized(thing)); }
  bool Remove(const std::string& id) const { return fs::remove(FileOf(id)); }
  void AwaitRemovals() const { Check(fsync(*Open(folder_, O_RDONLY)), "write {}", folder_.native()); }

 private:
  fs::path folder_;
};

}  // namespace cordon::server
