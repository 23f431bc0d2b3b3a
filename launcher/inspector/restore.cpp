#include "launcher/inspector/restore.h"

#include <unistd.h>

#include <array>
#include <map>
#include <ranges>

#include "common/base/error.h"
#include "common/sys/files.h"

namespace cordon::launcher {
namespace {

// A path as its open folder and its last name.
struct Place {
  Fd folder;
  std::string name;

  Place(int top, const fs::path& path)
      : folder(OpenBeneath(top, path.parent_path(), O_PATH | O_DIRECTORY)), name(path.filename()) {}
};

// The user may have removed a live folder since.
Place MakePlace(int top, const fs::path& path) {
  Place place(top, path);
  if (place.folder) return place;
  if (errno != ENOENT || !path.has_parent_path()) Check(-1, "restore a change");
  const Place parent = MakePlace(top, path.parent_path());
  Check(mkdirat(*parent.folder, parent.name.c_str(), 0755), "restore a change");
  return {top, path};
}

void Clear(int top, const Change& change) {
  const Place place(top, change.path);
  const auto present = StatusAt(*place.folder, place.name);
  if (!present || (S_ISDIR(present->st_mode) && change.after.IsFolder())) return;
  const int result =
      unlinkat(*place.folder, place.name.c_str(), S_ISDIR(present->st_mode) ? AT_REMOVEDIR : 0);
  if (result < 0 && errno != ENOTEMPTY)
    Check(result, "restore a change");  // It may hold what the run could not see.
}

void MakeFile(const Place& place, const Change& change, int contents) {
  const Fd file(
      Check(OpenBeneath(*place.folder, place.name, O_WRONLY | O_CREAT | O_EXCL, change.after.Permissions())
                .Release(),
            "restore a change"));
  CopyExtent({contents, change.offset, change.after.size}, *file, 0);
  Check(ftruncate(*file, static_cast<off_t>(change.after.size)), "restore a change");
  constexpr int64_t kSecond = 1'000'000'000;
  const timespec modified{change.modified_ns / kSecond, change.modified_ns % kSecond};
  if (change.modified_ns > 0)
    Check(futimens(*file, std::array{modified, modified}.data()), "restore a change");
}

}  // namespace

void Restore(const std::vector<Change>& changes, int contents, int top) {
  for (const Change& change : changes | std::views::reverse) Clear(top, change);
  std::map<uint64_t, std::string> first_links;
  for (const Change& change : changes) {
    if (!change.after.Exists()) continue;
    const Place place = MakePlace(top, change.path);
    const char* name = place.name.c_str();
    if (change.after.IsFolder()) {
      if (mkdirat(*place.folder, name, 0700) < 0 && errno != EEXIST) Check(-1, "restore a change");
      const Fd folder = OpenBeneath(*place.folder, place.name, O_RDONLY | O_DIRECTORY);
      Check(fchmod(Check(*folder, "restore a change"), change.after.Permissions()), "restore a change");
    } else if (S_ISLNK(change.after.mode)) {
      const std::string target =
          TextOf(Extent{contents, change.offset, std::min<uint64_t>(change.after.size, PATH_MAX)});
      Check(symlinkat(target.c_str(), *place.folder, name), "restore a change");
    } else if (change.link_group != 0 && !first_links.try_emplace(change.link_group, change.path).second) {
      const Place first(top, first_links.at(change.link_group));
      Check(linkat(*first.folder, first.name.c_str(), *place.folder, name, 0), "restore a change");
    } else {
      MakeFile(place, change, contents);
    }
  }
  // The earlier run may be removed from now on, and a crash must not lose its work.
  Check(syncfs(*OpenBeneath(top, "", O_RDONLY | O_DIRECTORY)), "restore a change");
}

}  // namespace cordon::launcher
