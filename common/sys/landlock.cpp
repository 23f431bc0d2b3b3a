#include "common/sys/landlock.h"

#include <sys/syscall.h>

#include "common/base/error.h"

namespace cordon {

void RestrictFiles(const std::vector<std::pair<fs::path, uint64_t>>& rights) {
  const landlock_ruleset_attr everything{.handled_access_fs = kEveryFileRight};
  const Fd rules(static_cast<int>(Check(
      syscall(SYS_landlock_create_ruleset, &everything, sizeof everything, 0), "create a Landlock ruleset")));
  for (const auto& [path, allowed] : rights) {
    const Fd folder(open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!folder) continue;
    const landlock_path_beneath_attr rule{.allowed_access = allowed, .parent_fd = *folder};
    Check(syscall(SYS_landlock_add_rule, *rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), "allow {}",
          path.native());
  }
  Check(syscall(SYS_landlock_restrict_self, *rules, 0), "apply Landlock");
}

}  // namespace cordon
