#include "launcher/supervisor/outcome.h"

#include <sysexits.h>

#include <utility>

namespace cordon::launcher {

void Outcome::Decide(Ending ending, int status, std::optional<Code> code, std::string cause, Facts facts) {
  if (std::exchange(decided_, true)) return;
  summary_.ending = ending;
  summary_.status = status;
  summary_.code = code;
  summary_.cause = std::move(cause);
  summary_.facts = std::move(facts);
}

void Outcome::Exit(int status) { Decide(Ending::kExited, status & 0xff, std::nullopt, "", {}); }

void Outcome::Stop(const StopRun& reason) {
  if (reason.code == Code::kTimeLimit) {
    Decide(Ending::kTimedOut, 124, reason.code, "", {});
  } else if (reason.code == Code::kPaused) {
    Decide(Ending::kPaused, EX_TEMPFAIL, reason.code, reason.cause.substr(0, 1200), {});
  } else {
    Decide(Ending::kKilled, 128 + SIGKILL, reason.code, reason.cause.substr(0, 1200), reason.facts);
  }
}

void Outcome::Fail(const Failure& failure) {
  Decide(Ending::kFailed, 125, failure.code, failure.message, failure.facts);
}

}  // namespace cordon::launcher
