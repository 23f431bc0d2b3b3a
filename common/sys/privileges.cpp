#include "common/sys/privileges.h"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"

namespace cordon {
namespace {

using CapabilitySets = std::array<__user_cap_data_struct, 2>;

CapabilitySets SetsOf(const Capabilities& capabilities) {
  CapabilitySets sets{};
  for (const int capability : capabilities) {
    auto& set = sets.at(CAP_TO_INDEX(capability));
    set.effective = set.permitted |= CAP_TO_MASK(capability);
  }
  return sets;
}

CapabilitySets HeldSets() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
  CapabilitySets held{};
  Check(syscall(SYS_capget, &header, held.data()), "read the capabilities");
  return held;
}

void Apply(const CapabilitySets& sets) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
  Check(syscall(SYS_capset, &header, sets.data()), "set the capabilities");
}

}  // namespace

void SetCapabilities(const Capabilities& kept) { Apply(SetsOf(kept)); }

void LimitBoundingSet(const Capabilities& kept) {
  for (int capability = 0, held = 0; (held = prctl(PR_CAPBSET_READ, capability)) >= 0; ++capability) {
    if (held == 1 && std::ranges::count(kept, capability) == 0)
      Check(prctl(PR_CAPBSET_DROP, capability), "drop capability {}", capability);
  }
}

void KeepOnlyCapabilities(const Capabilities& kept) {
  LimitBoundingSet(kept);
  const CapabilitySets held = HeldSets();
  CapabilitySets sets = SetsOf(kept);
  for (size_t i = 0; i < sets.size(); ++i)
    sets.at(i).effective = sets.at(i).permitted &= held.at(i).permitted;
  Apply(sets);
}

void RaiseCapabilities(const Capabilities& wanted) {
  const CapabilitySets raised = SetsOf(wanted);
  CapabilitySets sets = HeldSets();
  for (size_t i = 0; i < sets.size(); ++i)
    sets.at(i).effective |= sets.at(i).permitted & raised.at(i).effective;
  Apply(sets);
}

void SwitchIds(uid_t id) {
  Check(setgroups(0, nullptr), "drop root's groups");
  Check(setresgid(id, id, id), "take the gid {}", id);
  Check(setresuid(id, id, id), "take the uid {}", id);
}

void BecomeUnprivileged(uid_t id) {
  const rlimit none{};
  Check(setrlimit(RLIMIT_CORE, &none), "forbid core dumps");
  LimitBoundingSet({});
  SwitchIds(id);
  Check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
}

}  // namespace cordon
