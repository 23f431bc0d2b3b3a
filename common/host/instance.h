#pragma once

#include <string_view>

#include "common/sys/files.h"

namespace cordon {

inline constexpr const char* kGroup = "cordon";

// Where one installation keeps its sockets, state, pins and configuration.
struct Instance {
  fs::path dir;  // CORDON_DIR. Empty: the system's usual places.

  static Instance FromEnvironment();

  fs::path Runtime() const { return Place("run", "/run/cordon"); }
  fs::path State() const { return Place("state", "/var/lib/cordon"); }
  // The only part of the state that a user can reach: their bases, and the journals of their applies.
  fs::path Projects(uid_t owner) const { return State() / "projects" / std::to_string(owner); }
  fs::path BpfMount() const { return Place("bpf", "/sys/fs/bpf"); }
  fs::path ConfigFile() const { return Place("config.toml", "/etc/cordon/config.toml"); }

  fs::path Socket(std::string_view daemon) const { return Runtime() / daemon += ".sock"; }
  // A folder for each live sandbox, named by its monitor's pid.
  fs::path Registry() const { return Runtime() / "runs"; }
  static fs::path KillSocket(const fs::path& registry_entry) { return registry_entry / "kill.sock"; }
  fs::path LockFile(std::string_view daemon) const { return Runtime() / daemon += ".lock"; }
  fs::path LogFile(std::string_view daemon) const { return State() / daemon += ".log"; }

  // As root.
  void MakeFolders() const;

 private:
  fs::path Place(const char* own, const char* usual) const { return dir.empty() ? usual : dir / own; }
};

// Another of Cordon's programs, which lie side by side.
fs::path SiblingProgram(std::string_view name);

}  // namespace cordon
