#include "launcher/sandbox/packaged_files.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/process.h"

namespace cordon::launcher {
namespace {

fs::path StatusFile() { return fs::path(kDpkgFolder) / "status"; }

std::vector<fs::path> FilesIn(const fs::path& folder, std::string_view extension) {
  std::error_code absent;
  std::vector<fs::path> files(fs::directory_iterator(folder, absent), fs::directory_iterator{});
  std::erase_if(files,
                [&](const fs::path& file) { return file.extension() != extension || !fs::exists(file); });
  return files;
}

std::vector<std::string_view> FieldsOf(std::string_view line) {
  std::vector<std::string_view> fields;
  for (const std::string_view part : Split(line, '\t'))
    std::ranges::copy(Split(part, ' '), std::back_inserter(fields));
  std::erase(fields, "");
  return fields;
}

std::string Md5(std::string_view bytes) {
  std::array<uint8_t, 16> digest{};
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_md5(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

bool IsPublic(const fs::path& path) {
  const auto status = StatusAt(AT_FDCWD, path);
  return status && !S_ISLNK(status->st_mode) && (status->st_mode & S_IROTH) != 0 &&
         (path == "/" || IsPublic(path.parent_path()));
}

// The status file lists each configuration file as " PATH MD5".
void CopyUnchangedFiles(const fs::path& target) {
  const std::string status = ReadFile(StatusFile());
  for (const std::string_view line : Split(status, '\n')) {
    const auto fields = line.starts_with(" /etc/") ? FieldsOf(line) : std::vector<std::string_view>();
    if (fields.size() != 2 || !IsPlainPath(fields[0].substr(1))) continue;
    const fs::path file = fields[0];
    if (!IsPublic(file) || !fs::is_regular_file(file)) continue;
    const std::string content = ReadFile(file);
    if (Md5(content) != fields[1]) continue;
    const fs::path copy = target / file.lexically_relative("/etc");
    fs::create_directories(copy.parent_path());
    WriteFile(copy, content, access(file.c_str(), X_OK) == 0 ? 0755 : 0644);
  }
}

}  // namespace

PackagedFiles::PackagedFiles(const Instance& instance) {
  const auto status = StatusAt(AT_FDCWD, StatusFile());
  const fs::path all = instance.Runtime() / "packaged";
  etc_ = all / std::to_string(status ? Nanoseconds(status->st_ctim) : 0);
  MakeFolder(all, 0700);
  const Fd turn = Lock(all);
  if (!fs::exists(etc_)) {
    for (const FolderEntry& old : ListFolder(*turn)) {
      if (flock(*Open(all / old.name, O_RDONLY), LOCK_EX | LOCK_NB) == 0) fs::remove_all(all / old.name);
    }
    MakeFolder(all / "new");
    // In a child, so that this monitor does not keep the memory.
    const auto copy = [&] {
      CopyUnchangedFiles(all / "new");
      _exit(0);
    };
    if (status && Process::Fork(0, copy).Wait() != 0)
      Fail(Code::kSystemError, "cannot copy the packages' files from /etc to {}", all.native());
    fs::rename(all / "new", etc_);
  }
  lock_ = Open(etc_, O_RDONLY);
  Check(flock(*lock_, LOCK_SH), "lock {}", etc_.native());
}

std::set<std::string> PackagedFolders() {
  std::set<std::string> folders;
  for (const fs::path& list : FilesIn(fs::path(kDpkgFolder) / "info", ".list")) {
    const std::string paths = ReadFile(list);
    for (const std::string_view path : Split(paths, '\n')) {
      if ((path.starts_with("/etc/") || path.starts_with("/var/")) && IsPlainPath(path.substr(1)))
        folders.emplace(path);
    }
  }
  std::erase_if(folders, [](const fs::path& path) { return !IsPublic(path) || !fs::is_directory(path); });
  return folders;
}

// A line of tmpfiles.d is "TYPE PATH MODE USER …".
std::set<std::string> ServiceFolders() {
  std::set<std::string> names = {"lock"};
  for (const fs::path& file : FilesIn("/usr/lib/tmpfiles.d", ".conf")) {
    const std::string lines = ReadFile(file);
    for (const std::string_view line : Split(lines, '\n')) {
      const auto fields = FieldsOf(line);
      if (fields.size() < 4 || Lowercase(fields[0]) != "d") continue;
      const fs::path path = fields[1];
      if ((path.parent_path() == "/run" || path.parent_path() == "/var/run") &&
          ((fields[3] != "root" && fields[3] != "-") || fields[2] == "1777"))
        names.insert(path.filename());
    }
  }
  return names;
}

}  // namespace cordon::launcher
