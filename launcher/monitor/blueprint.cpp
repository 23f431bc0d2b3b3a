#include "launcher/monitor/blueprint.h"

#include <openssl/sha.h>

#include "common/base/text.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {

void MountPoints::MakeBelow(const fs::path& root) const {
  for (const auto& [path, is_folder] : shares) MakeMountPoint(root, path, is_folder);
  MakeWorkFolder(root, workspace);
}

std::string Blueprint::KindName() const {
  const std::string text = Serialized(*this);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return Hex(std::span(digest).first(16));
}

}  // namespace cordon::launcher
