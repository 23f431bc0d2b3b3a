#pragma once

namespace cordon::launcher {

// Loads the seccomp filter that runsc, the Sentry and the gofer inherit. Their own filters stack on it.
void LoadHostFilter(bool allows_setgid);

}  // namespace cordon::launcher
