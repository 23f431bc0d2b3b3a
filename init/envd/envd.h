#pragma once

namespace cordon::envd {

// Serves E2B's calls for processes and files, on the sandbox's loopback. It checks no token: `cordon serve`
// has done that, and whoever else can reach it is inside, where anyone may use sudo.
[[noreturn]] void Serve();

}  // namespace cordon::envd
