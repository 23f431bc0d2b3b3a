#include "cli/providers.h"

#include "cli/lookup.h"

namespace cordon::cli {

const Provider& FindProvider(std::string_view name) {
  static const std::vector<Provider> kProviders = {
      {"anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "sk-ant-"},
  };
  return FindNamed(kProviders, name, "provider");
}

}  // namespace cordon::cli
