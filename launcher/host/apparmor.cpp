#include "launcher/host/apparmor.h"

#include <unistd.h>

#include "common/base/error.h"

namespace cordon::launcher {

void RequestAppArmorProfile(const Instance& instance, std::string_view profile) {
  if (!instance.dir.empty()) return;
  const Fd setting(open("/proc/self/attr/apparmor/exec", O_WRONLY | O_CLOEXEC));
  const std::string request = fmt::format("exec {}", profile);
  // EINVAL means that AppArmor is off, and ENOENT that it has no such profile.
  if (setting && write(*setting, request.data(), request.size()) < 0 && errno != EINVAL && errno != ENOENT)
    Check(-1, "enter the AppArmor profile {}", profile);
}

}  // namespace cordon::launcher
