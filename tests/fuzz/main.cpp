// libFuzzer's way in. $FUZZ_TARGET names the target.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto kTarget = cordon::FuzzTargets().at(std::getenv("FUZZ_TARGET"));
  try {
    kTarget({reinterpret_cast<const char*>(data), size});
  } catch (const std::exception&) {
    return 0;  // A refusal.
  }
  return 0;
}
