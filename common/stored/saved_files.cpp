#include "common/stored/saved_files.h"

#include <unistd.h>

#include <array>
#include <map>
#include <ranges>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/sys/checksum.h"

namespace cordon {
namespace {

constexpr std::string_view kSavedFiles = "the saved files";

void ExtractFile(const SavedFile& saved, int pack, const std::string& path) {
  const Packed& packed = saved.contents.value();
  const Fd file = Open(path, O_WRONLY | O_CREAT, 0600);
  const auto write = [&](std::string_view block) { WriteSparsely(*file, block); };
  if (pack < 0 || ReadBlocks({pack, packed.offset, packed.size}, write).checksum != packed.checksum)
    Fail(Code::kDamaged, "the saved copy of {} is damaged", saved.path);
}

void RestoreAttributes(const SavedFile& saved, const std::string& path, Owners owners) {
  if (owners == Owners::kRestored)
    Check(lchown(path.c_str(), saved.uid, saved.gid), "restore {}", saved.path);
  const mode_t allowed = owners == Owners::kRestored ? ALLPERMS : ACCESSPERMS | S_ISVTX;
  if (!S_ISLNK(saved.mode)) Check(chmod(path.c_str(), saved.mode & allowed), "restore {}", saved.path);
  constexpr int64_t kSecond = 1'000'000'000;
  const std::array<timespec, 2> times = {
      {{0, UTIME_OMIT}, {saved.mtime_ns / kSecond, saved.mtime_ns % kSecond}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

}  // namespace

void SavedFiles::RequireTree() const {
  std::map<std::string_view, uint32_t> modes = {{"", S_IFDIR}};
  for (const SavedFile& saved : files) {
    const std::string_view path = saved.path;
    const auto parent = modes.find(path.substr(0, path.rfind('/')));
    if (!path.starts_with('/') || !IsPlainPath(path.substr(1)) || parent == modes.end() ||
        !S_ISDIR(parent->second) || std::exchange(modes[path], saved.mode) != 0 ||
        S_ISREG(saved.mode) != saved.contents.has_value())
      Fail(Code::kDamaged, "the list of saved files is damaged");
  }
}

uint64_t SavedFiles::ContentBytes() const {
  constexpr uint64_t kEndless = uint64_t{1} << 62;  // So that the sum cannot wrap.
  std::set<Packed> distinct;
  uint64_t bytes = 0;
  for (const SavedFile& saved : files) {
    if (saved.contents && distinct.insert(*saved.contents).second)
      bytes = std::min(bytes + std::min(saved.contents->size, kEndless), kEndless);
  }
  return bytes;
}

SavedFile SavedFile::Describe(int folder, const std::string& name, std::string path,
                              const struct stat& status) {
  const mode_t mode = status.st_mode;
  if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode)) return {std::move(path)};
  return {std::move(path),
          mode,
          status.st_uid,
          status.st_gid,
          Nanoseconds(status.st_mtim),
          S_ISLNK(mode) ? ReadLinkAt(folder, name) : ""};
}

Packed ReadBlocks(const Extent& from, const std::function<void(std::string_view)>& take) {
  thread_local std::string buffer(64 * kKiB, '\0');
  Packed read;
  while (read.size < from.size) {
    const ssize_t size = Check(pread(from.fd, buffer.data(), std::min(buffer.size(), from.size - read.size),
                                     static_cast<off_t>(from.offset + read.size)),
                               "read {}", kSavedFiles);
    if (size == 0) break;
    const std::string_view block(buffer.data(), size);
    read.checksum = Checksum(read.checksum + Checksum(block));
    read.size += block.size();
    if (take) take(block);
    if (block.size() < buffer.size()) break;  // The checksum depends on where the blocks end.
  }
  return read;
}

void WriteSparsely(int file, std::string_view block) {
  if (block.size() < 4 * kKiB || block.find_first_not_of('\0') != std::string_view::npos) {
    WriteAll(file, block, kSavedFiles);
    return;
  }
  const off_t end = Check(lseek(file, std::ssize(block), SEEK_CUR), "write {}", kSavedFiles);
  Check(ftruncate(file, end), "write {}", kSavedFiles);
}

void RestoreFiles(const SavedFiles& list, const std::string& root, Owners owners,
                  const std::function<int(const std::string&)>& open_pack,
                  const std::function<void(const std::string&)>& remove) {
  list.RequireTree();
  std::map<Packed, std::string> made;
  for (const SavedFile& saved : list.files) {
    if (saved.mode == 0 && remove) {
      remove(saved.path);
      continue;
    }
    const std::string path = root + saved.path;
    const auto there = StatusAt(AT_FDCWD, path);
    if (there && !(S_ISDIR(saved.mode) && S_ISDIR(there->st_mode))) fs::remove_all(path);
    if (S_ISDIR(saved.mode)) fs::create_directory(path);
    if (S_ISLNK(saved.mode)) fs::create_symlink(saved.target, path);
    if (S_ISFIFO(saved.mode)) Check(mkfifo(path.c_str(), 0600), "restore {}", saved.path);
    if (!S_ISREG(saved.mode)) continue;
    const auto [first, is_new] = made.try_emplace(saved.contents.value(), path);
    is_new ? ExtractFile(saved, open_pack(saved.contents->pack), path)
           : fs::create_hard_link(first->second, path);
  }
  // A folder last, as it may be read-only, and making a file changes its time.
  for (const SavedFile& saved : std::views::reverse(list.files)) {
    if (saved.mode != 0) RestoreAttributes(saved, root + saved.path, owners);
  }
}

}  // namespace cordon
