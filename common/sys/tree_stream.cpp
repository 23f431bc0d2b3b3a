#include "common/sys/tree_stream.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include <climits>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon {
namespace {

struct TreeEntry {
  uint32_t mode = 0;  // 0 ends the stream.
  uint32_t path_size = 0;
  uint64_t size = 0;
};

void SendHeader(int stream, const TreeEntry& entry, const std::string& path) {
  const auto bytes = std::bit_cast<std::array<char, sizeof entry>>(entry);
  WriteAll(stream, std::string(bytes.begin(), bytes.end()) + path, "the copy");
}

void SendEntry(int folder, const std::string& name, const std::string& path, int stream,
               std::vector<std::string>& unreadable) {
  const auto status = StatusAt(folder, name);
  if (!status) Check(-1, "read {}", name);
  TreeEntry entry{status->st_mode, static_cast<uint32_t>(path.size())};
  if (S_ISLNK(entry.mode)) {
    const std::string target = ReadLinkAt(folder, name);
    entry.size = target.size();
    SendHeader(stream, entry, path + target);
  } else if (S_ISREG(entry.mode) || S_ISDIR(entry.mode)) {
    const Fd opened(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (!opened && errno == EACCES && !path.empty()) {
      unreadable.push_back(path.substr(1));
      return;
    }
    Check(*opened, "read {}", name);
    entry.size = S_ISREG(entry.mode) ? status->st_size : 0;
    SendHeader(stream, entry, path);
    ReadExtent({*opened, 0, entry.size},
               [&](std::string_view piece) { WriteAll(stream, piece, "the copy"); });
    if (S_ISREG(entry.mode)) return;
    for (const FolderEntry& child : ListFolder(*opened))
      SendEntry(*opened, child.name, path + "/" + child.name, stream, unreadable);
  }
}

std::string TakeBytes(int stream, size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    AwaitReadable(stream);
    const auto count = Check(read(stream, &bytes[done], size - done), "read the copy");
    if (count == 0) Fail("the copy was cut short");
    done += count;
  }
  return bytes;
}

void TakeContent(int stream, uint64_t size, int file) {
  for (uint64_t left = size, piece = 0; left > 0; left -= piece) {
    const std::string bytes = TakeBytes(stream, piece = std::min<uint64_t>(left, 1 << 18));
    if (file >= 0) WriteAll(file, bytes, "a file");
  }
}

void StoreEntry(int stream, const TreeEntry& entry, int top, const fs::path& path) {
  const Fd folder = OpenBeneath(top, path.parent_path(), O_PATH | O_DIRECTORY);
  Check(*folder, "enter {}", path.parent_path().native());
  const std::string name = path.filename();
  if (name.empty() || name == "..") Fail("the copy names a path outside its target");
  if (S_ISDIR(entry.mode)) {
    if (mkdirat(*folder, name.c_str(), (entry.mode & ACCESSPERMS) | S_IRWXU) < 0 && errno != EEXIST)
      Check(-1, "make {}", path.native());
    return;
  }
  // Under another name until it is whole, so that a copy which is cut short loses nothing.
  const std::string draft = ".cordon-copy-" + RandomHex(4);
  const OnExit tidy([&] { unlinkat(*folder, draft.c_str(), 0); });
  if (S_ISLNK(entry.mode)) {
    Check(symlinkat(TakeBytes(stream, std::min<uint64_t>(entry.size, PATH_MAX)).c_str(), *folder,
                    draft.c_str()),
          "make {}", path.native());
  } else {
    const Fd file = OpenBeneath(*folder, draft, O_WRONLY | O_CREAT | O_EXCL, entry.mode & ACCESSPERMS);
    TakeContent(stream, entry.size, Check(*file, "make {}", path.native()));
  }
  Check(renameat(*folder, draft.c_str(), *folder, name.c_str()), "replace {}", path.native());
}

}  // namespace

void SendTree(const fs::path& path, int stream) {
  std::error_code absent;
  const fs::path real = fs::canonical(path, absent);
  if (absent) Fail("read {}: {}", path.native(), absent.message());
  std::vector<std::string> unreadable;
  SendEntry(AT_FDCWD, real, "", stream, unreadable);
  SendHeader(stream, {}, "");
  unreadable.resize(std::min<size_t>(unreadable.size(), 10));
  if (!unreadable.empty())
    Fail("all is copied but what is hidden or cannot be read, such as {}", Join(unreadable, ", "));
}

void ReceiveTree(int stream, const fs::path& target, const std::string& name,
                 const std::function<bool(const std::string&)>& may_write) {
  const bool is_into = fs::is_directory(target);
  const Fd top = Open(is_into ? target : fs::absolute(target).parent_path(), O_PATH | O_DIRECTORY);
  const std::string root = is_into ? name : target.filename().native();
  while (true) {
    TreeEntry entry;
    std::memcpy(static_cast<void*>(&entry), TakeBytes(stream, sizeof entry).data(), sizeof entry);
    if (entry.mode == 0) return;
    const std::string below = TakeBytes(stream, std::min<size_t>(entry.path_size, PATH_MAX));
    if (entry.path_size > PATH_MAX || (!below.empty() && !below.starts_with('/')) || below.contains('\0'))
      Fail("the copy names a path that cannot be");
    if (!may_write || S_ISDIR(entry.mode) || may_write(root + below)) {
      StoreEntry(stream, entry, *top, root + below);
    } else {
      TakeContent(stream, entry.size, -1);
    }
  }
}

}  // namespace cordon
