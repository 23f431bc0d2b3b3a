#include "common/sys/tree_walk.h"

#include <exception>

#include <climits>

#include "common/base/error.h"

namespace cordon {

OpenedUp::OpenedUp(int folder) : folder_(folder) {
  const mode_t mode = StatusOf(folder).st_mode & ALLPERMS;
  if ((mode & S_IRWXU) != S_IRWXU && chmod(PathOf(folder).c_str(), mode | S_IRWXU) == 0) old_mode_ = mode;
}

OpenedUp::~OpenedUp() {
  if (old_mode_) BestEffort([this] { chmod(PathOf(folder_).c_str(), *old_mode_); });
}

void TreeWalk::From(int folder, const std::string& path) const {
  if (path.size() > PATH_MAX)
    Fail("folders are nested too deep to search, at {}…; remove them", path.substr(1, 60));
  std::optional<OpenedUp> opened;
  if (opens_up) opened.emplace(folder);
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  };
  auto entries = ListFolder(folder);
  attempt([&] { visit(folder, path, entries); });
  for (const FolderEntry& entry : entries) {
    if (entry.type != S_IFDIR) continue;
    attempt([&] {
      const Fd child = OpenBeneath(folder, entry.name, O_PATH | O_DIRECTORY);
      if (!child && errno == EMFILE) Check(-1, "search {}", path);
      if (child) From(*child, fmt::format("{}/{}", path, entry.name));
    });
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cordon
