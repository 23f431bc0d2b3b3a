#pragma once

namespace cordon {

// For a process that has started up and will mostly wait. It gives back free heap, and unmaps its code, of
// which it will need little again. That stays in the kernel's cache for as long as there is room.
void TrimWorkingSet();

}  // namespace cordon
