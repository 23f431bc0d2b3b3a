#include "common/llm/provider.h"

namespace cordon::llm {
namespace {

std::vector<Provider>& Registry() {
  static std::vector<Provider> providers;
  return providers;
}

}  // namespace

const std::vector<Provider>& Providers() { return Registry(); }

bool Register(Provider provider) {
  Registry().push_back(std::move(provider));
  return true;
}

}  // namespace cordon::llm
