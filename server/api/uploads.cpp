#include "server/api/uploads.h"

#include <unistd.h>

#include "client/workspace/project.h"
#include "common/base/text.h"
#include "server/base/api_error.h"
#include "server/cluster/shared_files.h"

namespace cordon::server {

Uploads::Uploads(fs::path folder, fs::path local) : folder_(std::move(folder)), local_(std::move(local)) {
  MakeFolder(folder_, 0700);
}

fs::path Uploads::FileOf(const std::string& key, const std::string& hash) const {
  if (hash.empty() || hash.size() > 128 || !IsMadeOf(hash, ""))
    Refuse(400, "that is not the hash of an upload");
  return folder_ / key / hash;
}

Task<bool> Uploads::Has(std::string key, std::string hash) const {
  co_return co_await client::OffLoop([&] { return fs::exists(FileOf(key, hash)); });
}

Task<uint64_t> Uploads::BytesOf(std::string key) const {
  co_return co_await client::OffLoop(
      [&]() -> uint64_t { return fs::exists(folder_ / key) ? client::SpaceBelow(folder_ / key) : 0; });
}

Task<> Uploads::Store(std::string key, std::string hash, int file) const {
  co_await client::RunOffLoop([&] {
    const fs::path draft = FileOf(key, hash).native() + "." + RandomHex(4);
    const OnExit tidy([&] { unlink(draft.c_str()); });
    MakeFolder(folder_ / key, 0700);
    CopyWhole(file, draft);
    fs::rename(draft, FileOf(key, hash));
  });
}

Task<Fd> Uploads::Fetch(std::string key, std::string hash) const {
  co_return co_await client::OffLoop([&] {
    if (!fs::exists(FileOf(key, hash))) Refuse(400, "the files of a COPY were not uploaded");
    const Fd stored = Open(FileOf(key, hash), O_RDONLY);
    const off_t size = StatusOf(*stored).st_size;
    Fd copy = MakeLocalFile();
    CopyExtent({*stored, 0, static_cast<uint64_t>(size)}, *copy, 0);
    Check(ftruncate(*copy, size), "copy an upload");
    return copy;
  });
}

Task<std::vector<std::string>> Uploads::Keys() const {
  co_return co_await client::OffLoop([this] { return NamesIn(folder_); });
}

Task<> Uploads::RemoveAllOf(std::string key) const {
  co_await client::RunOffLoop([&] { fs::remove_all(folder_ / key); });
}

}  // namespace cordon::server
