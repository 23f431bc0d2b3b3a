#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "common/policy/policy.h"
#include "launcher/shared/counters.h"
#include "launcher/supervisor/outcome.h"
#include "launcher/supervisor/recorder.h"
#include "launcher/supervisor/trace.h"

namespace cordon::launcher {

// The rule that an event sets off, the policy's or a built-in one, with a rule that kills before any other.
// Null if none does.
const AlarmRule* FindAlarm(const std::vector<AlarmRule>& rules, const TraceEvent& event);

// Records the programs that a run starts and the alarms that it sets off. An alarm's repeats are only
// counted.
class Alarms {
 public:
  Alarms(std::vector<AlarmRule> rules, Recorder& recorder, Outcome& outcome, Counters& counters)
      : rules_(std::move(rules)), recorder_(&recorder), outcome_(&outcome), counters_(&counters) {}

  void ExpectRoot() { has_root_ = true; }

  void Take(const TraceEvent& event);
  void TakeTripwire();
  // At the run's end.
  void WriteRepeats();

 private:
  void Raise(const json::object& fields);

  std::vector<AlarmRule> rules_;
  bool has_root_ = false;
  Recorder* recorder_;
  Outcome* outcome_;
  Counters* counters_;
  std::map<std::tuple<std::string, std::string, std::string>, uint64_t>
      repeats_;  // By on, subject and program.
};

}  // namespace cordon::launcher
