#include "launcher/supervisor/alarms.h"

#include "common/base/text.h"

namespace cordon::launcher {
namespace {

constexpr size_t kLongestSubject = 1024;
constexpr size_t kRememberedAlarms = 4096;

const std::vector<AlarmRule>& BuiltInAlarms() {
  static const std::vector<AlarmRule> kRules = [] {
    std::vector<AlarmRule> rules = {{"call", "*"}, {"lost", "*"}};
    for (const auto path : Split("/etc/shadow /etc/sudoers* */.ssh/id_* */.aws/credentials */.kube/config "
                                 "*/docker.sock /proc/1/mem /dev/mem /dev/kmem",
                                 ' ')) {
      rules.push_back({"open", std::string(path)});
    }
    for (const auto program : Split("*/su */sudo */nsenter */nc */nc.* */ncat */socat */nmap", ' '))
      rules.push_back({"exec", std::string(program)});
    return rules;
  }();
  return kRules;
}

// The built-in rules for what root does as it installs packages.
bool IsAdministration(const AlarmRule& rule, const TraceEvent& event) {
  const bool is_built_in =
      std::ranges::any_of(BuiltInAlarms(), [&](const AlarmRule& own) { return &own == &rule; });
  return is_built_in &&
         (event.subject == "chroot" ||
          std::ranges::count(Split("/etc/shadow /etc/sudoers* */su */sudo", ' '), rule.pattern) > 0);
}

}  // namespace

const AlarmRule* FindAlarm(const std::vector<AlarmRule>& rules, const TraceEvent& event) {
  const AlarmRule* found = nullptr;
  for (const auto* list : {&rules, &BuiltInAlarms()}) {
    if (event.is_debugging && list != &rules) break;
    for (const AlarmRule& rule : *list) {
      // What was lost could have been what a rule kills for.
      const bool matches =
          rule.on == event.on ? MatchesGlob(rule.pattern, event.subject) : event.on == "lost" && rule.kills;
      if (matches && (!found || rule.kills)) found = &rule;
    }
  }
  return found;
}

void Alarms::Take(const TraceEvent& event) {
  const AlarmRule* rule = FindAlarm(rules_, event);
  if (rule && has_root_ && IsAdministration(*rule, event)) rule = nullptr;
  if (!rule && event.on != "exec") return;
  const std::string subject = event.subject.substr(0, kLongestSubject);
  if (rule && rule->kills) outcome_->Stop({Code::kAlarm, fmt::format("an alarm: {} {}", event.on, subject)});
  if (event.on == "exec") recorder_->Write("exec", {{"program", subject}, {"by", event.program}});
  if (!rule) return;

  const std::tuple key(event.on, subject, event.program);
  if (const auto seen = repeats_.find(key); seen != repeats_.end() && !rule->kills) {
    ++seen->second;
    ++outcome_->summary().alarm_repeats;
    return;
  }
  if (repeats_.size() < kRememberedAlarms) repeats_.emplace(key, 0);
  Raise({{"on", event.on},
         {"subject", subject},
         {"by", event.program},
         {"rule", rule->pattern},
         {"action", rule->kills ? "kill" : "record"}});
}

void Alarms::TakeTripwire() {
  outcome_->Reopen();
  outcome_->Stop({Code::kTripwire, "the tripwire: gVisor itself executed a program on the host"});
  Raise({{"on", "tripwire"}, {"subject", "gVisor executed a program on the host"}, {"action", "kill"}});
}

void Alarms::Raise(const json::object& fields) {
  ++outcome_->summary().alarms;
  ++counters_->alarms;
  recorder_->Write("alarm", fields);
}

void Alarms::WriteRepeats() {
  for (const auto& [key, count] : repeats_) {
    const auto& [on, subject, program] = key;
    if (count > 0) {
      recorder_->Write("alarm_repeats",
                       {{"on", on}, {"subject", subject}, {"by", program}, {"count", count}});
    }
  }
}

}  // namespace cordon::launcher
