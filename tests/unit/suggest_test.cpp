#include "client/authoring/suggest.h"

#include "client/policy/file.h"
#include "common/base/codec.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"
#include "tests/unit/support.h"

namespace cordon::client {
namespace {

class Suggest : public testing::Test {
 protected:
  void Start(const Policy& policy) {
    record.emplace_back(json::object{{"kind", "start"}, {"policy", Encode(policy)}});
  }
  void Refuse(const json::object& needs, std::string_view door = "egress") {
    record.emplace_back(json::object{{"kind", "refusal"}, {"door", door}, {"needs", needs}});
  }
  // As `cordon run --policy` would load it.
  Policy Suggested() {
    text = SuggestPolicy(record);
    EXPECT_LE(text.size(), kMaxTomlSize);
    Policy policy = ParsePolicy({}, text, "/p.toml");
    Validate(policy);
    return policy;
  }

  std::vector<json::value> record;
  std::string text;
};

TEST_F(Suggest, NarrowsTheRunsOwnRuleAndKeepsItsSecret) {
  Start({.allow = {{.host = "*.a.test", .methods = {"GET"}, .secret = {"KEY"}, .placeholder = "KEY"},
                   {"unused.test"}}});
  for (const char* path : {"/x", "/y*", "/x"})
    Refuse({{"host", "b.a.test"}, {"port", "443"}, {"method", "PUT"}, {"path", path}});
  Refuse({{"host", "b.a.test"}});
  const Policy policy = Suggested();
  ASSERT_EQ(policy.allow.size(), 1);
  EXPECT_EQ(policy.allow[0].host, "b.a.test");
  EXPECT_EQ(policy.allow[0].secret.env, "KEY");
  EXPECT_THAT(policy.allow[0].ports, testing::ElementsAre(443));
  EXPECT_THAT(policy.allow[0].methods, testing::ElementsAre("PUT"));
  EXPECT_THAT(policy.allow[0].paths, testing::ElementsAre("/x", "/y%2A"));
  EXPECT_THAT(text, testing::HasSubstr("it would carry your secret"));
}

TEST_F(Suggest, LeavesOutWhatNoPolicyCanName) {
  Start({.llm = {{"openai", {.upstream = "https://llm.test", .models = {"small"}}}},
         .allow = {{.host = "a.test", .methods = {"GET"}}}});
  for (const char* host : {"169.254.169.254", "localhost", "127.0.0.1", "x.cordon.internal"})
    Refuse({{"host", host}, {"port", "80"}});
  Refuse({{"host", "a.test"}, {"port", "80"}, {"method", "A_B"}, {"path", "/"}});
  Refuse({{"repository", "https://\n[[allow]]"}}, "git");
  Refuse({{"repository", "https://git.test/a/b"}, {"ref", "refs/heads/a,b"}}, "git");
  Refuse({{"feature", "web_search"}}, "openai");
  const Policy policy = Suggested();
  EXPECT_TRUE(policy.allow.empty());
  EXPECT_TRUE(policy.git.at(0).push.empty());
  EXPECT_THAT(policy.llm.at("openai").models, testing::ElementsAre("small"));
  EXPECT_THAT(text, testing::HasSubstr("no policy can name what was asked for: 169.254.169.254"));
}

TEST_F(Suggest, AFloodOfHostsLeavesRoomForWhatTheRunUsed) {
  Start({.allow = {{"used.test"}}, .deny = {{"no.test"}}});
  for (int i = 0; i < 28'000; ++i) Refuse({{"host", fmt::format("h{}.a.test", i)}, {"port", "443"}});
  record.emplace_back(json::object{{"kind", "connection"}, {"host", "used.test"}, {"port", 443}});
  const Policy policy = Suggested();
  EXPECT_EQ(policy.allow.size(), kMaxHostRules - 1);
  EXPECT_EQ(policy.allow.front().host, "used.test");
  EXPECT_THAT(text, testing::HasSubstr("# 18002 of those are under a.test"));
}

TEST_F(Suggest, AFloodOfPathsStaysWithinTheSizeLimit) {
  Start({.allow = {{.host = "a.test", .methods = {"GET"}}}});
  for (int i = 0; i < 28'000; ++i) {
    Refuse(
        {{"host", "a.test"}, {"port", "443"}, {"method", "PUT"}, {"path", fmt::format("/{:\">40}.a.b", i)}});
  }
  EXPECT_GT(Suggested().allow.at(0).paths.size(), 5'000);
  EXPECT_THAT(text, testing::HasSubstr("# INCOMPLETE"));
}

TEST_F(Suggest, AFloodOfRepositoriesAndDropsStaysWithinTheSizeLimit) {
  Start({});
  for (int i = 0; i < 3'000; ++i) {
    Refuse({{"repository", fmt::format("https://git.test/a/{:x>500}", i)}, {"flag", "push"}}, "git");
    record.emplace_back(
        json::object{{"kind", "drop"}, {"reason", "destination"}, {"address", "10.0.0.1"}, {"port", i + 1}});
  }
  EXPECT_GT(Suggested().git.size(), 1'000);
  EXPECT_THAT(text, testing::AllOf(testing::HasSubstr("# INCOMPLETE"), testing::HasSubstr("And 2980 more")));
}

}  // namespace
}  // namespace cordon::client
