#pragma once

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/llm/provider.h"

namespace cordon::client {

std::vector<std::string> NamesIn(const auto& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The item with this `name`, in any letter case. Throws with a suggestion if there is none.
const auto& FindNamed(const auto& items, std::string_view name, std::string_view kind) {
  for (const auto& item : items) {
    if (EqualsIgnoringCase(item.name, Trim(name))) return item;
  }
  Fail("there is no {} \"{}\"; {}", kind, name, SuggestChoice(name, NamesIn(items)));
}

inline const llm::Provider& FindProvider(std::string_view name) {
  return FindNamed(llm::Providers(), name, "provider");
}

}  // namespace cordon::client
