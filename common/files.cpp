#include "common/files.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/error.h"

namespace cordon {

Fd Open(const fs::path& path, int flags, mode_t mode) {
  return Fd(Check(open(path.c_str(), flags | O_CLOEXEC, mode), "open {}", path.native()));
}

struct stat StatusOf(int fd) {
  struct stat status{};
  Check(fstat(fd, &status), "stat descriptor {}", fd);
  return status;
}

std::string ReadFile(const fs::path& path, size_t limit) {
  return ReadAll(*Open(path, O_RDONLY), path.native(), limit);
}

void WriteFile(const fs::path& path, std::string_view content, mode_t mode) {
  WriteAll(*Open(path, O_WRONLY | O_CREAT | O_TRUNC, mode), content, path.native());
}

void ReplaceFile(const fs::path& path, std::string_view content, mode_t mode) {
  const fs::path draft = path.native() + ".new";
  WriteFile(draft, content, mode);
  fs::rename(draft, path);
}

void WriteSetting(const fs::path& path, std::string_view value) {
  WriteAll(*Open(path, O_WRONLY), value, path.native());
}

void MakeFolder(const fs::path& path, mode_t mode) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) Fail("make the folder {}: {}", path.native(), error.message());
  Check(chmod(path.c_str(), mode), "set the mode of {}", path.native());
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

Fd Lock(const fs::path& path, int flags) {
  Fd file = Open(path, flags, 0600);
  Check(TEMP_FAILURE_RETRY(flock(*file, LOCK_EX)), "lock {}", path.native());
  return file;
}

}  // namespace cordon
