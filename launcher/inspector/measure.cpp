#include "launcher/inspector/measure.h"

#include "common/sys/tree_walk.h"

namespace cordon::launcher {

Measured Measure(const MeasureChanges& request, const std::vector<Fd>& folders) {
  Measured measured;
  const auto visit = [&](int folder, const std::string& /*path*/, std::vector<FolderEntry>& entries) {
    if (measured.bytes > request.limit && !request.clears_setgid) entries.clear();
    for (const FolderEntry& entry : entries) {
      const auto status = StatusAt(folder, entry.name);
      if (!status || Nanoseconds(status->st_ctim) < request.since_ns) continue;
      measured.bytes += SpaceOf(*status);
      if (!request.clears_setgid || !S_ISREG(status->st_mode) || (status->st_mode & S_ISGID) == 0) continue;
      BestEffort([&] {
        Check(fchmodat(folder, entry.name.c_str(), status->st_mode & ACCESSPERMS, AT_SYMLINK_NOFOLLOW),
              "clear a setgid bit");
      });
    }
  };
  for (const Fd& folder : folders) {
    try {
      TreeWalk{visit}.From(*folder);
    } catch (const Error&) {
      measured.is_whole = false;
    }
  }
  return measured;
}

}  // namespace cordon::launcher
