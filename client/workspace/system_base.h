// The bases of --root systems. A base has a snapshot's files as a plain folder, which every run from that
// snapshot gets read-only below its own changes, so none copies them. It never changes.
//
// A *holder* is the folder of a snapshot or of a saved run. It has a hard link to its base's note, and a base
// goes with the last such link. All these calls block.
#pragma once

#include <optional>

#include "common/host/instance.h"
#include "common/protocol/document.h"

namespace cordon::client {

// This is a stored format.
struct SystemBase {
  static constexpr const char* kNote = "system-base.json";

  std::string id;
  std::string fingerprint;
  uint64_t bytes = 0;

  static std::optional<SystemBase> Of(const fs::path& holder);
  // `fill` gets an empty folder. The new base takes the place of the holder's own.
  static SystemBase Make(const Instance& instance, const fs::path& holder,
                         const std::function<void(const fs::path&)>& fill);

  fs::path Files(const Instance& instance) const;
  // Fills `folder` with hard links to its files.
  void LinkInto(const Instance& instance, const fs::path& folder) const;
  // Throws if its files are not as they were made.
  void Verify(const Instance& instance) const;
};
CORDON_FORMAT(SystemBase, ("system_base", 1, true), id, fingerprint, bytes)

// If the first holder has a base, makes it the second's too.
void ShareSystemBase(const fs::path& from, const fs::path& to);
// Removes those that have no holder. Returns the bytes of the rest.
uint64_t SweepSystemBases(const Instance& instance);

}  // namespace cordon::client
