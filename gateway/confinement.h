#pragma once

namespace cordon::gateway {

// Applies Landlock and seccomp. Call this before reading a secret or starting a thread.
void Confine();

}  // namespace cordon::gateway
