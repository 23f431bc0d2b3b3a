// What goes with a sandbox's saved memory, and the checks that it still suits.
#pragma once

#include <map>
#include <optional>

#include "common/protocol/gateway.h"
#include "common/protocol/launcher.h"
#include "common/sys/files.h"

namespace cordon::client {

// The host's kernel has these, so they are not in the sandbox's memory.
struct TerminalSettings {
  std::array<uint32_t, 4> flags{};
  std::vector<uint32_t> keys;
  uint16_t rows = 0;
  uint16_t columns = 0;

  static TerminalSettings Of(int master);
  void ApplyTo(int master) const;
};
CORDON_FIELDS(TerminalSettings, flags, keys, rows, columns)

struct SavedMemory {
  MemoryImage image;
  GatewayMemory gateway;
  std::vector<std::string> command;
  std::map<std::string, std::string> tokens;
  std::vector<std::string> layout;  // See LayoutOf.
  std::vector<Mount> mounts;        // With those that Cordon added.
  uint64_t users_mounts = 0;
  std::map<std::string, std::string> mapped_files;  // See SharedFiles::Stamp.
  std::optional<TerminalSettings> terminal;
};
CORDON_FIELDS(SavedMemory, image, gateway, command, tokens, layout, mounts, users_mounts, mapped_files,
              terminal)

// What a sandbox's memory depends on in its policy, as the flags that would ask for it.
std::vector<std::string> LayoutOf(const Policy& policy);
void RequireSameLayout(const std::vector<std::string>& saved, const std::vector<std::string>& now);

// The host's files that a sandbox can see but not change.
struct SharedFiles {
  const std::vector<Mount>* mounts;
  fs::path image;  // Empty: the host's own system.

  // The size and time of each of the paths, one to a line, that is such a file. A program that had one mapped
  // would run on a mix of two versions if that changed.
  std::map<std::string, std::string> Stamp(std::string_view paths_inside) const;
  void RequireUnchanged(const std::map<std::string, std::string>& stamps) const;
};

}  // namespace cordon::client
