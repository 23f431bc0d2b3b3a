// Reading a folder that other hosts write to. These calls block, for long if the storage is out of reach.
#pragma once

#include <optional>

#include "common/protocol/document.h"
#include "common/sys/files.h"

namespace cordon::server {

// Without the files that are still being written.
std::vector<std::string> NamesIn(const fs::path& folder);
std::vector<std::string> DocumentsIn(const fs::path& folder);
// Unset if it has gone.
std::optional<std::string> ReadSharedText(const fs::path& file);

template <class T>
std::optional<T> ReadShared(const fs::path& file) {
  const auto text = ReadSharedText(file);
  try {
    return text ? std::optional(Deserialized<T>(*text)) : std::nullopt;
  } catch (const std::exception& error) {
    Fail(Code::kDamaged, "{}: {}; repair it or remove it", file.native(), error.what());
  }
}

}  // namespace cordon::server
