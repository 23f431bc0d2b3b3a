// The caller's own cache of unpacked images. These calls block.
#pragma once

#include <map>

#include "client/host/environment.h"
#include "client/image/devcontainer.h"
#include "common/sys/files.h"

namespace cordon::client {

// An image that is ready to be a sandbox's root.
struct Image {
  fs::path root;
  std::map<std::string, std::string> env;
  std::vector<std::string> command;  // Its entry point and default arguments.
  Fd in_use;                         // Keeps `image rm` from it.
  std::string folder;                // Its command starts there.
  std::optional<DevContainer> dev_container;
};

// Whether it is spelt as a path, and not as a registry's reference.
bool IsImagePath(std::string_view given);
// An absolute path if it names something on disk, and otherwise a registry's reference.
std::string NormalImage(const Environment& environment, std::string_view given, const fs::path& base = {});

// From the caller's own cache, into which it is first unpacked if need be, or if `refresh` finds it changed.
Image OpenImage(const Environment& environment, const std::string& reference, bool refresh = false);

struct CachedImage {
  std::string digest;  // In hex.
  int64_t unpacked_ms = 0;
  std::vector<std::string> references;
};

std::vector<CachedImage> ListImages(const Environment& environment);
// Takes a reference or the start of a digest.
void RemoveImage(const Environment& environment, const std::string& name);

}  // namespace cordon::client
