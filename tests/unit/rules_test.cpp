#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/policy/rule_engine.h"
#include "gateway/egress/authority.h"
#include "gateway/egress/name_constraints.h"
#include "tests/unit/support.h"

namespace cordon {
namespace {

// The deciding rule's origin, "ask", or the refusal's code.
std::string Outcome(const RuleEngine& engine, const std::string& host, std::string_view method = "GET",
                    std::string_view path = "/", int64_t now_ms = 1000) {
  const Decision decision = engine.Decide({host, 443}, RequestLine{method, path}, now_ms);
  if (decision.verdict == Decision::Verdict::kRefuse) return NameOf(decision.refusal.code);
  return decision.verdict == Decision::Verdict::kAsk ? "ask" : decision.rule->rule.origin;
}

TEST(RuleEngine, RulesAddUpAndADenialWins) {
  const Policy policy{.allow = {{.host = "*.a.test", .methods = {"GET"}, .origin = "read"},
                                {.host = "b.a.test", .paths = {"/api/**"}, .origin = "api"},
                                {.host = "db.test", .ports = {5432}}},
                      .deny = {{"no.a.test"}}};
  const RuleEngine engine(policy);
  EXPECT_EQ(Outcome(engine, "b.a.test"), "read");
  EXPECT_EQ(Outcome(engine, "b.a.test", "PUT", "/api/1"), "api");
  EXPECT_EQ(Outcome(engine, "b.a.test", "PUT"), "request_not_allowed");
  EXPECT_EQ(Outcome(engine, "no.a.test"), "host_denied");
  EXPECT_EQ(Outcome(engine, "a.test"), "host_not_allowed");
  EXPECT_EQ(Outcome(engine, "db.test"), "host_not_allowed");
  EXPECT_EQ(Outcome(engine, "a b.a.test"), "invalid_host");
  EXPECT_EQ(engine.CheckDestination({"db.test"}, 0).verdict, Decision::Verdict::kAllow);
  EXPECT_EQ(engine.Decide({"b.a.test", 443}, std::nullopt, 0).refusal.code, RefusalCode::kRequestNotAllowed);
  EXPECT_EQ(engine.Decide({"b.a.test", 443}, RequestLine{"GET", "/", "%5Fmethod=PUT"}, 0).refusal.code,
            RefusalCode::kRequestOverride);
}

TEST(RuleEngine, ARuleHoldsWithinItsTimeAndUses) {
  const Policy policy{
      .allow = {{.host = "a.test", .uses = 1, .from_ms = 500, .until_ms = 2000, .origin = "r"}}};
  RuleEngine engine(policy);
  EXPECT_EQ(Outcome(engine, "a.test", "GET", "/", 499), "rule_inactive");
  EXPECT_EQ(Outcome(engine, "a.test", "GET", "/", 500), "r");
  EXPECT_EQ(Outcome(engine, "a.test", "GET", "/", 2000), "rule_inactive");
  engine.CountUse(engine.Decide({"a.test", 443}, std::nullopt, 1000));
  EXPECT_EQ(Outcome(engine, "a.test"), "rule_inactive");
}

TEST(RuleEngine, AGrantApprovesARuleThatAsksWithoutWideningIt) {
  const Policy policy{.allow = {{.host = "a.test", .methods = {"POST"}, .ask = true},
                                {.host = "a.test", .methods = {"GET"}, .origin = "read"}}};
  RuleEngine engine(policy);
  EXPECT_EQ(Outcome(engine, "a.test", "POST"), "ask");
  engine.AddGrant(1, {.host = "a.test", .origin = "grant"});
  EXPECT_EQ(Outcome(engine, "a.test", "POST"), "grant");
  EXPECT_EQ(Outcome(engine, "a.test", "GET"), "read");
  EXPECT_EQ(Outcome(engine, "a.test", "PUT"), "request_not_allowed");
  EXPECT_TRUE(engine.Intercepts({"a.test", 443}, 0));
  engine.RevokeGrant(1);
  EXPECT_EQ(Outcome(engine, "a.test", "POST"), "ask");
}

TEST(RuleEngine, ASecretGoesOnlyWithTheRequestsOfItsRule) {
  const Policy policy{
      .allow = {{.host = "*"},
                {.host = "a.test", .is_private = true, .methods = {"GET"}, .placeholder = "KEY"}}};
  const RuleEngine engine(policy);
  const Decision read = engine.Decide({"a.test", 443}, RequestLine{"GET", "/"}, 0);
  const Decision write = engine.Decide({"a.test", 443}, RequestLine{"PUT", "/"}, 0);
  EXPECT_EQ(std::pair(read.secrets.size(), read.max_scope), std::pair(size_t{1}, Scope::kPrivate));
  EXPECT_EQ(std::pair(write.secrets.size(), write.max_scope), std::pair(size_t{0}, Scope::kPublic));
  EXPECT_TRUE(engine.Intercepts({"a.test", 443}, 0));
  EXPECT_FALSE(engine.Intercepts({"b.test", 443}, 0));
}

TEST(RuleIndex, FindsWhatAScanOfEveryRuleFinds) {
  const auto hosts = Split("a.test b.a.test c.b.a.test ba.test test 1.2.3.4 ::1 host.cordon.internal", ' ');
  const auto wildcards = Split("* *.test *.a.test *.b.a.test *.3.4 *.internal", ' ');
  Dice dice;
  std::vector<AllowRule> rules;
  RuleIndex index;
  for (size_t position = 0; position < 200; ++position) {
    const auto& patterns = dice.Below(2) == 0 ? hosts : wildcards;
    rules.push_back({std::string(patterns[dice.Below(patterns.size())]),
                     {static_cast<uint16_t>(1 + dice.Below(3)), static_cast<uint16_t>(1 + dice.Below(3))}});
    index.Add(position, rules.back().host, rules.back().ports);
  }
  for (const auto host : hosts) {
    for (const auto port : {std::optional<uint16_t>(), {1}, {3}, {4}}) {
      const Destination destination{std::string(host), port};
      std::vector<size_t> scanned;
      for (size_t position = 0; position < rules.size(); ++position) {
        if (Covers(rules[position], destination)) scanned.push_back(position);
      }
      EXPECT_EQ(index.Find(destination), scanned) << destination.ToString();
    }
  }
}

TEST(DenyList, FindsTheFirstRuleByNameRangeAndPort) {
  const std::vector<DenyRule> rules = {{"10.1.2.3/16", {22}}, {"10.0.0.0/8"}, {"2001:db8::/33"},
                                       {"*.a.test", {443}},   {"9.9.9.9"},    {"*", {25}}};
  const DenyList deny(rules);
  const auto position = [&](const Destination& destination) {
    const DenyRule* rule = deny.Find(destination);
    return rule ? rule - rules.data() : -1;
  };
  EXPECT_EQ(position({"10.1.9.9", 22}), 0);
  EXPECT_EQ(position({"10.1.9.9", 23}), 1);
  EXPECT_EQ(position({"64:ff9b::a02:1", 22}), 1);
  EXPECT_EQ(position({"2001:db8:7fff::1", 80}), 2);
  EXPECT_EQ(position({"2001:db8:8000::1", 80}), -1);
  EXPECT_EQ(position({"b.a.test", 443}), 3);
  EXPECT_EQ(position({"b.a.test"}), -1);
  EXPECT_EQ(position({"9.9.9.9"}), 4);
  EXPECT_EQ(position({"host.cordon.internal", 25}), 5);
}

// A scan of every rule for each decision would take minutes.
TEST(RuleEngine, DecidesForEachOfTenThousandRules) {
  Policy policy;
  for (int i = 0; i < 5000; ++i) {
    policy.allow.push_back(
        {.host = fmt::format("*.h{}.test", i), .methods = {"GET"}, .origin = std::to_string(i)});
    policy.deny.push_back({fmt::format("no.h{}.test", i)});
  }
  const RuleEngine engine(policy);
  for (int i = 0; i < 5000; ++i) {
    ASSERT_EQ(Outcome(engine, fmt::format("yes.h{}.test", i)), std::to_string(i));
    ASSERT_EQ(Outcome(engine, fmt::format("no.h{}.test", i)), "host_denied");
  }
}

TEST(RefusalCodes, AreDistinctAndInSnakeCase) {
  const auto names = NamesOf(RefusalCode());
  EXPECT_EQ(std::set<std::string>(names.begin(), names.end()).size(), names.size());
  for (const std::string name : names) EXPECT_TRUE(IsMadeOf(name, "_") && name == Lowercase(name)) << name;
}

std::vector<std::string> ManyHosts(const std::string& form) {
  std::vector<std::string> hosts(10'000);
  for (size_t i = 0; i < hosts.size(); ++i) hosts[i] = fmt::format(fmt::runtime(form), i, i / 256, i % 256);
  return hosts;
}

TEST(NameConstraints, WidenOnlyAsFarAsTheyMust) {
  const std::string no_address = ",permitted;IP:0.0.0.0/255.255.255.255";
  EXPECT_EQ(gateway::NameConstraints({"*.b.test", "a.test"}),
            "critical,permitted;DNS:a.test,permitted;DNS:b.test" + no_address);
  EXPECT_EQ(gateway::NameConstraints(ManyHosts("h{0}.api.corp.test")),
            "critical,permitted;DNS:api.corp.test" + no_address);
  EXPECT_EQ(gateway::NameConstraints(ManyHosts("h{0}.test")), "critical,permitted;DNS:test" + no_address);
}

TEST(NameConstraints, KeepTheCertificateSmallForAnyHosts) {
  for (const char* form : {"h{0}", "a.h{0}.test", "10.0.{1}.{2}", "2001:db8::{0}", "h{0}.d{2}.test"})
    EXPECT_LT(gateway::CertificateAuthority(ManyHosts(form)).certificate_pem().size(), 48 * kKiB) << form;
}

}  // namespace
}  // namespace cordon
