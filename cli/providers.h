#pragma once

#include <string>
#include <string_view>

namespace cordon::cli {

// How a provider's own clients are configured.
struct Provider {
  std::string name;
  std::string upstream;
  std::string key_variable;
  std::string url_variable;
  std::string token_prefix;  // Some clients check it.
};

// In any letter case. Throws if there is none.
const Provider& FindProvider(std::string_view name);

}  // namespace cordon::cli
