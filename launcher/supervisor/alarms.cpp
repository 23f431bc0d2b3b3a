#include "launcher/supervisor/alarms.h"

#include "common/base/text.h"

namespace cordon::launcher {
namespace {

const std::vector<AlarmRule>& BuiltInAlarms() {
  static const std::vector<AlarmRule> kRules = [] {
    std::vector<AlarmRule> rules = {{"call", "*"}, {"lost", "*"}};
    for (const auto path : Split("/etc/shadow /etc/sudoers* */.ssh/id_* */.aws/credentials */.kube/config "
                                 "*/docker.sock /proc/1/mem /proc/1/environ /dev/mem /dev/kmem",
                                 ' ')) {
      rules.push_back({"open", std::string(path)});
    }
    for (const auto program : Split("*/su */sudo */nsenter */nc */nc.* */ncat */socat */nmap", ' '))
      rules.push_back({"exec", std::string(program)});
    return rules;
  }();
  return kRules;
}

}  // namespace

const AlarmRule* FindAlarm(const std::vector<AlarmRule>& rules, const Act& act) {
  const AlarmRule* found = nullptr;
  for (const auto* list : {&rules, &BuiltInAlarms()}) {
    for (const AlarmRule& rule : *list) {
      // What was lost could have been what a rule kills for.
      const bool matches =
          rule.on == act.on ? MatchesGlob(rule.pattern, act.subject) : act.on == "lost" && rule.kills;
      if (matches && (!found || rule.kills)) found = &rule;
    }
  }
  return found;
}

}  // namespace cordon::launcher
