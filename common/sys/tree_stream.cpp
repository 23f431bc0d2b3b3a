#include "common/sys/tree_stream.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include <climits>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/sys/tree_walk.h"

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

// Sends one entry, without what a folder holds. Returns false if it is closed to us.
bool SendEntry(int folder, const std::string& name, const std::string& path, int stream) {
  const auto status = StatusAt(folder, name);
  if (!status) Check(-1, "read {}", name);
  TreeEntry entry{status->st_mode, static_cast<uint32_t>(path.size())};
  if (S_ISLNK(entry.mode)) {
    const std::string target = ReadLinkAt(folder, name);
    entry.size = target.size();
    SendHeader(stream, entry, path + target);
  } else if (S_ISREG(entry.mode) || S_ISDIR(entry.mode)) {
    const Fd opened(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!opened && errno == EACCES && !path.empty()) return false;
    Check(*opened, "read {}", name);
    entry.size = S_ISREG(entry.mode) ? status->st_size : 0;
    SendHeader(stream, entry, path);
    ReadExtent({*opened, 0, entry.size},
               [&](std::string_view piece) { WriteAll(stream, piece, "the copy"); });
  }
  return true;
}

// Returns the paths that are closed to us.
std::vector<std::string> SendContents(int top, int stream) {
  std::vector<std::string> unreadable;
  bool has_failed = false;  // The stream may then be in the middle of a file, so nothing more can follow.
  const auto visit = [&](int folder, const std::string& path, std::vector<FolderEntry>& entries) {
    std::vector<FolderEntry> listed = std::exchange(entries, {});
    if (std::exchange(has_failed, true)) return;
    for (FolderEntry& entry : listed) {
      const std::string below = fmt::format("{}/{}", path, entry.name);
      if (SendEntry(folder, entry.name, below, stream)) {
        entries.push_back(std::move(entry));
      } else {
        unreadable.push_back(below.substr(1));
      }
    }
    has_failed = false;
  };
  TreeWalk{visit}.From(top);
  return unreadable;
}

std::string TakeBytes(int stream, size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    AwaitReadable(stream);
    const auto count = Check(read(stream, &bytes[done], size - done), "read the copy");
    if (count == 0) Fail(Code::kPeerGone, "the copy was cut short");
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
  if (name.empty() || name == "..") Fail(Code::kProtocolError, "the copy names a path outside its target");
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
  SendEntry(AT_FDCWD, real, "", stream);
  auto unreadable =
      fs::is_directory(real) ? SendContents(*Open(real, O_PATH), stream) : std::vector<std::string>();
  SendHeader(stream, {}, "");
  unreadable.resize(std::min<size_t>(unreadable.size(), 10));
  if (!unreadable.empty()) {
    Fail(Code::kPermissionDenied, "all is copied but what is hidden or cannot be read, such as {}",
         Join(unreadable, ", "));
  }
}

void ReceiveTree(int stream, const fs::path& target, const std::string& name,
                 const std::function<bool(const std::string&, mode_t)>& may_write) {
  const bool is_into = fs::is_directory(target);
  const Fd top = Open(is_into ? target : fs::absolute(target).parent_path(), O_PATH | O_DIRECTORY);
  const std::string root = is_into ? name : target.filename().native();
  while (true) {
    TreeEntry entry;
    std::memcpy(static_cast<void*>(&entry), TakeBytes(stream, sizeof entry).data(), sizeof entry);
    if (entry.mode == 0) return;
    const std::string below = TakeBytes(stream, std::min<size_t>(entry.path_size, PATH_MAX));
    if (entry.path_size > PATH_MAX || (!below.empty() && !below.starts_with('/')) || below.contains('\0'))
      Fail(Code::kProtocolError, "the copy names a path that cannot be");
    if (!may_write || may_write(root + below, entry.mode)) {
      StoreEntry(stream, entry, *top, root + below);
    } else {
      TakeContent(stream, entry.size, -1);
    }
  }
}

}  // namespace cordon
