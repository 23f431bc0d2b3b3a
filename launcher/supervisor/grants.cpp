#include "launcher/supervisor/grants.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kMaxGrants = 10'000;

}  // namespace

std::string Describe(const Grant& grant) {
  std::vector<std::string> parts;
  parts.reserve(grant.allow.size());
  for (const AllowRule& rule : grant.allow)
    parts.push_back(fmt::format("{}:{}", rule.host, fmt::join(rule.ports, ",")));
  for (const auto& pattern : grant.push) parts.push_back("push " + pattern);
  for (const auto& feature : grant.features) parts.push_back("feature " + feature);
  if (grant.dollars > 0) parts.push_back(FormatDollars(grant.dollars) + " more");
  return Join(parts, ", ") + (grant.once ? " once" : "") +
         (grant.until_ms ? " until " + FormatTime(*grant.until_ms) : "");
}

Grant Grants::Add(Grant grant, const Policy& policy) {
  if (made_ == kMaxGrants || grant.allow.size() + grant.push.size() + grant.features.size() > 64)
    Fail("that is more grants than a run can have");
  if (!grant.push.empty() && policy.git.empty()) Fail("the run has no repository to push to");
  if (!grant.features.empty() && policy.llm.empty()) Fail("the run has no provider to use a feature of");
  if (grant.dollars != 0 && !(policy.limits.budget && grant.dollars > 0))
    Fail("the run has no --budget to add to");
  grant.number = ++made_;
  for (AllowRule& rule : grant.allow) {
    rule = {.host = rule.host,
            .ports = rule.ports,
            .is_private = rule.is_private,
            .uses = grant.once ? std::optional<uint64_t>(1) : std::nullopt,
            .until_ms = grant.until_ms,
            .origin = fmt::format("grant {}", grant.number)};
    Validate(rule);
    if (const DenyRule* denial = FindDenial(policy.deny, {rule.host, rule.ports.front()}))
      throw Error(DenialReason(*denial));
  }
  std::ranges::copy(grant.allow, std::back_inserter(ever_allowed_));
  return grants_.emplace_back(std::move(grant));
}

std::vector<Grant> Grants::TakeOut(const std::function<bool(const Grant&)>& is_meant) {
  std::vector<Grant> taken;
  std::ranges::copy_if(grants_, std::back_inserter(taken), is_meant);
  std::erase_if(grants_, is_meant);
  for (Grant& grant : taken) grant.revoked = true;
  return taken;
}

std::vector<Grant> Grants::Revoke(const Grant& which) {
  const bool is_all = which.allow.empty() && which.push.empty() && which.features.empty();
  auto taken = TakeOut([&](const Grant& grant) {
    const bool shares_host = std::ranges::find_first_of(grant.allow, which.allow, {}, &AllowRule::host,
                                                        &AllowRule::host) != grant.allow.end();
    return is_all || shares_host ||
           std::ranges::find_first_of(grant.features, which.features) != grant.features.end() ||
           std::ranges::find_first_of(grant.push, which.push) != grant.push.end();
  });
  if (taken.empty() && !is_all) {
    throw Error(Code::kNotFound, "the run has no such grant", {{"grant", launcher::Describe(which)}});
  }
  return taken;
}

std::vector<Grant> Grants::TakeExpired() {
  return TakeOut([now = NowMs()](const Grant& grant) { return grant.until_ms && *grant.until_ms <= now; });
}

Clock::time_point Grants::NextExpiry() const {
  int64_t wait = 86'400'000;
  for (const Grant& grant : grants_) {
    if (grant.until_ms) wait = std::min(wait, std::max<int64_t>(*grant.until_ms, 0) - NowMs());
  }
  return Clock::now() + std::chrono::milliseconds(std::max<int64_t>(wait, 0));
}

bool Grants::EverAllowed(const Destination& destination) const {
  return std::ranges::any_of(ever_allowed_, [&](const AllowRule& rule) { return Covers(rule, destination); });
}

double Grants::Dollars() const {
  double dollars = 0;
  for (const Grant& grant : grants_) dollars += grant.dollars;
  return dollars;
}

std::vector<std::string> Grants::Describe() const {
  std::vector<std::string> lines(grants_.size());
  std::ranges::transform(grants_, lines.begin(), launcher::Describe);
  return lines;
}

}  // namespace cordon::launcher
