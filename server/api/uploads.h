#pragma once

#include "client/host/async_io.h"
#include "common/sys/files.h"

namespace cordon::server {

// The archives for builds' COPY steps, by key and hash. They may be on shared storage, which can stall. So
// callers read and write only local copies.
class Uploads {
 public:
  Uploads(fs::path folder, fs::path local);

  Fd MakeLocalFile() const { return Open(local_, O_TMPFILE | O_RDWR, 0600); }

  Task<bool> Has(std::string key, std::string hash) const;
  Task<uint64_t> BytesOf(std::string key) const;
  Task<> Store(std::string key, std::string hash, int file) const;
  Task<Fd> Fetch(std::string key, std::string hash) const;

  Task<std::vector<std::string>> Keys() const;
  Task<> RemoveAllOf(std::string key) const;

 private:
  fs::path FileOf(const std::string& key, const std::string& hash) const;

  fs::path folder_;
  fs::path local_;
};

}  // namespace cordon::server
