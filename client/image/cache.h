// The caller's own cache of unpacked images. These calls block.
#pragma once

#include <map>

#include "client/host/environment.h"
#include "client/image/devcontainer.h"
#include "client/image/pinned_image.h"
#include "common/sys/files.h"

namespace cordon::client {

// An image that is ready to be a sandbox's root.
struct Image {
  fs::path root;
  std::map<std::string, std::string> env;
  std::vector<std::string> command;  // Its entry point and default arguments.
  Fd in_use;                         // Keeps `image rm` from it.
  std::string folder;                // Its command starts there.
  std::string digest;                // Empty for a plain folder.
  std::optional<DevContainer> dev_container;
};

// Whether it is spelt as a path, and not as a registry's reference.
bool IsImagePath(std::string_view given);
// An absolute path if it names something on disk, and otherwise a registry's reference.
std::string NormalImage(const Environment& environment, std::string_view given, const fs::path& base = {});

// From the caller's own cache, into which it is first unpacked if need be. If `pinned` has the same
// reference, this is that image for as long as the cache has it.
Image OpenImage(const Environment& environment, const std::string& reference, const PinnedImage& pinned);
// Has the reference stand for what its registry or file holds now.
void PullImage(const Environment& environment, const std::string& reference);

struct CachedImage {
  std::string digest;  // In hex.
  int64_t unpacked_ms = 0;
  std::vector<std::string> references;
};

std::vector<CachedImage> ListImages(const Environment& environment);
// Takes a reference or the start of a digest.
void RemoveImage(const Environment& environment, const std::string& name);

}  // namespace cordon::client
