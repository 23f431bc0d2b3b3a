#include "client/workspace/system_base.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "client/git/scratch_repository.h"
#include "client/workspace/project.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

fs::path BasesFolder(const Instance& instance) { return SnapshotsFolder(instance).parent_path() / "bases"; }

// As paths from `top`, with a slash first, and each folder before what it holds.
std::vector<std::string> SortedPathsBelow(const fs::path& top) {
  std::vector<std::string> paths;
  for (const fs::path& path : fs::recursive_directory_iterator(top))
    paths.push_back(path.native().substr(top.native().size()));
  std::ranges::sort(paths);
  return paths;
}

std::string FingerprintOf(const fs::path& top) {
  std::string fingerprint = Checksum("");
  std::map<ino_t, std::string> checksums;  // A file may have thousands of names.
  for (const std::string& path : SortedPathsBelow(top)) {
    const std::string whole = top.native() + path;
    const struct stat status = StatusAt(AT_FDCWD, whole).value();
    const mode_t mode = status.st_mode;
    std::string content = S_ISLNK(mode) ? ReadLinkAt(AT_FDCWD, whole) : "";
    if (S_ISREG(mode)) {
      const auto [known, is_new] = checksums.try_emplace(status.st_ino);
      if (is_new) known->second = ChecksumOfFile(whole);
      content = known->second;
    }
    fingerprint = Checksum(fmt::format("{}{}{:o} {}", fingerprint, Checksum(path), mode, content));
  }
  return fingerprint;
}

}  // namespace

std::optional<SystemBase> SystemBase::Of(const fs::path& holder) {
  if (!fs::exists(holder / kNote)) return std::nullopt;
  return Deserialized<SystemBase>(ReadFile(holder / kNote));
}

SystemBase SystemBase::Make(const Instance& instance, const fs::path& holder,
                            const std::function<void(const fs::path&)>& fill) {
  SystemBase base{RandomHex(8)};
  const fs::path folder = BasesFolder(instance) / base.id;
  fs::create_directories(BasesFolder(instance));
  Fd turn = Lock(BasesFolder(instance));  // Against a sweep, until it has a lock of its own.
  MakeFolder(folder, 0700);
  const Fd lock = Lock(folder);
  turn = {};
  bool is_whole = false;
  const OnExit remove_part([&] {
    if (!is_whole) BestEffort([&] { RemoveTree(folder); });
  });

  const fs::path files = base.Files(instance);
  MakeFolder(files, 0700);
  fill(files);
  base.fingerprint = FingerprintOf(files);
  base.bytes = SpaceBelow(files);
  WriteFile(folder / kNote, Serialized(base), 0600);
  ShareSystemBase(folder, holder);
  is_whole = true;
  AddSnapshotBytes(instance, static_cast<int64_t>(base.bytes));
  return base;
}

fs::path SystemBase::Files(const Instance& instance) const { return BasesFolder(instance) / id / "files"; }

void SystemBase::LinkInto(const Instance& instance, const fs::path& folder) const {
  const fs::path top = Files(instance);
  std::vector<std::pair<std::string, timespec>> folder_times;
  for (const std::string& path : SortedPathsBelow(top)) {
    const std::string from = top.native() + path;
    const std::string to = folder.native() + path;
    if (const struct stat status = StatusAt(AT_FDCWD, from).value(); S_ISDIR(status.st_mode)) {
      MakeFolder(to);
      folder_times.emplace_back(to, status.st_mtim);
    } else {
      Check(linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), 0), "share {} with the new snapshot", path);
    }
  }
  for (const auto& [path, time] : folder_times)
    utimensat(AT_FDCWD, path.c_str(), std::array{time, time}.data(), AT_SYMLINK_NOFOLLOW);
}

void SystemBase::Verify(const Instance& instance) const {
  if (FingerprintOf(Files(instance)) != fingerprint)
    Fail(Code::kDamaged, "the snapshot's system is damaged, as its files do not match their checksum");
}

void ShareSystemBase(const fs::path& from, const fs::path& to) {
  if (!fs::exists(from / SystemBase::kNote)) return;
  fs::remove(to / SystemBase::kNote);
  fs::create_hard_link(from / SystemBase::kNote, to / SystemBase::kNote);
}

uint64_t SweepSystemBases(const Instance& instance) {
  if (!fs::exists(BasesFolder(instance))) return 0;
  const Fd turn = Lock(BasesFolder(instance));
  uint64_t bytes = 0;
  for (const FolderEntry& entry : ListFolder(*turn)) {
    const fs::path folder = BasesFolder(instance) / entry.name;
    const Fd opened = OpenBeneath(*turn, entry.name, O_RDONLY);
    if (!opened || IsLocked(*opened)) continue;
    if (const auto note = StatusAt(*opened, SystemBase::kNote); note && note->st_nlink > 1) {
      bytes += SystemBase::Of(folder).value().bytes;
    } else {
      RemoveTree(folder);
    }
  }
  return bytes;
}

}  // namespace cordon::client
