#pragma once

#include <map>

#include "common/sys/files.h"

namespace cordon::cli {

// An image that is ready to be a sandbox's root.
struct Image {
  fs::path root;
  std::map<std::string, std::string> env;
  std::vector<std::string> command;  // Its entry point and default arguments.
  Fd in_use;                         // Keeps `image rm` from it.
};

// An absolute path if it names something on disk, and otherwise a registry's reference.
std::string NormalImage(std::string_view given, const fs::path& base);

// From the caller's own cache, into which it is first unpacked if need be, or if `refresh` finds it changed.
Image OpenImage(const std::string& reference, bool refresh = false);

// `cordon image ls` and `cordon image rm`, which takes a reference or the start of a digest.
void ListImages(bool json);
void RemoveImage(const std::string& name);

}  // namespace cordon::cli
