#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "launcher/shared/supervisor_protocol.h"

namespace cordon::launcher {

enum class Phase : uint8_t {
  kRunning,
  kSandboxKilled,
  kConcluding,  // The supervisor has said Conclude.
};

// All that a supervisor may ask of root once its sandbox has booted. It reads what the sandbox and the
// gateway write, so it is presumed to have been taken over.
class Permissions {
 public:
  enum class Verdict : uint8_t {
    kAllowed,
    kTooLate,    // It may have been sent before the supervisor heard that the run was stopped.
    kForbidden,  // The run is ended.
  };

  Verdict Judge(const ToMonitor& request, Phase phase) {
    const Rule& rule = kRules.at(request.index());
    if (phase == Phase::kConcluding || ++asked_.at(request.index()) > rule.most) return Verdict::kForbidden;
    return phase <= rule.last_phase ? Verdict::kAllowed : Verdict::kTooLate;
  }

 private:
  struct Rule {
    Phase last_phase;
    uint64_t most;
  };
  static constexpr uint64_t kAny = std::numeric_limits<uint64_t>::max();

  static_assert(std::same_as<
                ToMonitor, std::variant<Ok, OpenTap, OpenConsole, Splice, Frozen, GatewayStarted, Conclude>>);
  static constexpr std::array<Rule, 7> kRules = {{
      /* Ok             */ {Phase::kRunning, 0},  // Only as an answer, during the boot.
      /* OpenTap        */ {Phase::kRunning, 1},
      /* OpenConsole    */ {Phase::kRunning, kAny},
      /* Splice         */ {Phase::kRunning, kAny},
      /* Frozen         */ {Phase::kRunning, kAny},
      /* GatewayStarted */ {Phase::kRunning, 1},
      /* Conclude       */ {Phase::kSandboxKilled, 1},
  }};

  std::array<uint64_t, kRules.size()> asked_{};
};

}  // namespace cordon::launcher
