#pragma once

#include <functional>
#include <string_view>

#include "client/workspace/kept_changes.h"

namespace cordon::client {

enum class PatchForm : uint8_t {
  kText,    // Binary files are only named.
  kBinary,  // As `git apply` takes it.
  kStat,
};

// Gives `take` the run's files against the workspace as it is now, piece by piece. It blocks.
void WritePatch(const KeptChanges& kept, PatchForm form, const std::function<void(std::string_view)>& take);

}  // namespace cordon::client
