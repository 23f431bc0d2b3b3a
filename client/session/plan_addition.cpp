// How a live run's plan is widened.
#include "client/policy/tiers.h"
#include "client/session/plan.h"
#include "common/base/error.h"
#include "common/policy/guest.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

template <class T>
void Append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

void Append(Policy& to, const Policy& more) {
  Append(to.allow, more.allow);
  Append(to.git, more.git);
  Append(to.publish, more.publish);
  if (!more.packages.empty()) to.packages = more.packages;
}

}  // namespace

std::function<RunPlan()> RunPlan::PlanAddition(const FlagValues& flags) const {
  PolicyLayer layer{environment_.folder};
  // Managers share their files of settings, so the earlier ones are set up again.
  if (flags.contains("packages")) layer.flags["packages"] = policy_.packages;
  for (const auto& [name, values] : flags) {
    if (name != "git" && name != "packages" && name != "publish")
      Fail("--{} cannot be added to a live run", name);
    Append(layer.flags[name], values);
  }
  return [layer, environment = EnvironmentBesideRun(), image = image_.root, root = policy_.root] {
    Policy more = StackedPolicy(environment, {layer});
    more.image = image;
    more.root = root;
    return RunPlan(environment, std::move(more), {guest::kInit});
  };
}

void RunPlan::RefuseIfAtOdds(const RunPlan& addition) const {
  Policy whole = policy_;
  Append(whole, addition.policy_);
  RefuseWhatTheTierForbids(whole);
  Validate(whole);
  for (const AllowRule& rule : addition.policy_.allow) {
    if (const DenyRule* denial = FindDenial(policy_.deny, {rule.host, rule.ports.front()}))
      throw Error(DenialReason(*denial));
  }
}

void RunPlan::Add(const RunPlan& addition) {
  Append(policy_, addition.policy_);
  Append(secrets_.git, addition.secrets_.git);
  if (addition.policy_.packages.empty()) return;
  packages_ = addition.packages_;
  // The gateway keeps the earlier placeholders, for the programs that have them.
  std::erase_if(secrets_.allow, [&](const Credential& earlier) {
    return std::ranges::count(addition.secrets_.allow, earlier.variable, &Credential::variable) > 0;
  });
  Append(secrets_.allow, addition.secrets_.allow);
}

}  // namespace cordon::client
