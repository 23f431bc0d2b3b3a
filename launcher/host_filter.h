#pragma once

#include <cstdint>

namespace cordon::launcher {

// A filter cannot tell chmod of a folder from chmod of a file, and work in a setgid folder needs the first.
enum class SetgidChmod : uint8_t { kRefused, kAllowed };

// Loads the seccomp filter that runsc, the Sentry and the gofer inherit. Their own filters stack on it.
void LoadHostFilter(SetgidChmod setgid);

}  // namespace cordon::launcher
