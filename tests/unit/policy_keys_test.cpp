#include <set>

#include "client/authoring/review.h"
#include "client/authoring/text.h"
#include "client/policy/file.h"
#include "client/policy/flags.h"
#include "client/policy/keys.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "tests/unit/support.h"

namespace cordon::client {
namespace {

// Sets every key that the writer shows to a value that is not its default, in the form that the writer gives.
constexpr std::string_view kEveryKey = R"(version = 1
agent = "codex"
bring = false
keep_home = true
root = true
on_timeout = "pause"
workdir = "src"
caches = ["npm:/home/agent/.npm"]
runtime = "gvisor-kvm"
image = "docker.io/library/debian:12"
prices = "/p/prices.toml"
packages = ["npm", "go"]
publish = ["8080:3000"]
publish_to_all = true
alarms = false

[workspace]
path = "/p/w"
in_place = true
hide = ["a\"b\\c\u007f"]
show = [".env"]
protect = ["infra"]
allow_home = true

[limits]
memory = "1073741825"
cpus = 0.25
pids = 9
descriptors = 99
disk = "1GiB"
timeout = "30s"
budget = 1e-05
connections = 7
connections_per_second = 8
upload = "1MiB"
output = "2KiB"
bandwidth = "1MiB"

[[mount]]
source = "/p/data"
target = "/data"
writable = true

[env]
EMPTY = ""
"a.b" = "x\ny"

[llm.openai]
upstream = "https://llm.test/v1"
secret = { command = ["pass", "show"] }
models = ["gpt-*"]
features = ["web_search"]
max_usd = 1.5
max_total_tokens = 1000
max_requests = 10
requests_per_minute = 5

[llm.second]
provider = "vertex"
region = "us-east5"
project = "acme"
profile = "work"
secret = false

[[git]]
url = "git@git.test:acme/widgets"
push = ["agent/*"]
allow_force = true
allow_delete = true
secret = { file = "/p/app.pem" }
username = "me"
github_app = "12"

[[allow]]  # p.toml:74
host = "*.a.test"
ports = [8443]
private = true
methods = ["GET"]
paths = ["/api/**"]
secret = { env = "KEY" }
placeholder = "TOKEN"
header = "X-Key"
scheme = "Basic"
username = "me"
follow_redirects = true
ask = true
ask_timeout = "5s"
uses = 3
from = "2027-01-31T17:00:00Z"
until = "2027-02-01T17:00:00Z"

[[deny]]  # p.toml:92
host = "10.0.0.0/8"
ports = [22]

[[direct]]
range = "10.9.0.0/24"
ports = [123]
protocol = "udp"

[authorize]
opa = "https://opa.test/v1/data/a"
openfga = "https://fga.test/stores/a"
model = "01M"
subject = "user:a"
secret = { env = "FGA" }
cache = "1s"
timeout = "5s"

[[alarm]]
exec = "*/terraform"
action = "kill"

[[alarm]]
open = "/etc/x"
action = "record"

[[alarm]]
call = "ptrace"
action = "record"

[output]
live = "mask"
patterns = ["A-\\d+"]
)";

Policy Load(std::string_view text) { return ParsePolicy({.folder = "/p"}, text, "p.toml"); }

TEST(PolicyKeys, EveryKeyIsWrittenAsItWasRead) {
  EXPECT_EQ(PolicyToml(Load(kEveryKey)), kEveryKey);
  ForEachSection([](const auto& section) {
    for (const auto& key : section.keys) {
      EXPECT_TRUE(key.info.name == "tier" || kEveryKey.contains(fmt::format("\n{} = ", key.info.name)))
          << key.info.name;
    }
  });
}

TEST(PolicyKeys, AFlagSetsWhatItsKeySets) {
  const Environment environment{.folder = "/p"};
  const Policy by_flags = EffectivePolicy(environment, {{},
                                                        {{"in-place", {""}},
                                                         {"workspace", {"w"}},
                                                         {"hide", {"a", "b"}},
                                                         {"connections-per-second", {"8"}},
                                                         {"git", {"git.test/a/b", "git.test/a/c"}},
                                                         {"push", {"x"}},
                                                         {"allow-force", {""}},
                                                         {"publish", {"80", "1:2"}}}});
  EXPECT_EQ(PolicyToml(by_flags), PolicyToml(Load(R"(
    publish = [80, "1:2"]
    workspace = { path = "w", in_place = true, hide = ["a", "b"] }
    limits.connections_per_second = 8
    git = [{ url = "git.test/a/b", push = "x", allow_force = true }, { url = "git.test/a/c", push = "x", allow_force = true }])")));
  EXPECT_EQ(ErrorOf([&] { EffectivePolicy(environment, {{}, {{"push", {"x"}}}}); }),
            "--push: there is no repository for it to apply to; add --git URL");
}

TEST(PolicyKeys, TheDefaultsThatTheHelpGivesAreTheRealOnes) {
  for (const auto& key : std::get<Section<Limits>>(PolicySections()).keys) {
    const bool has_default = !key.get(Limits()).is_null();
    EXPECT_EQ(has_default, std::isdigit(key.info.default_text.front()) != 0) << key.info.name;
    if (!has_default) continue;
    EXPECT_EQ(PolicyToml(Load(fmt::format("limits.{} = '{}'", key.info.name, key.info.default_text))),
              PolicyToml({}));
  }
}

TEST(PolicyKeys, TheTierGoesUnderTheKeysWhereverItStands) {
  const Policy policy = Load("limits.pids = 9\ntier = 'Untrusted'");
  EXPECT_EQ(std::pair(policy.limits.pids, policy.limits.memory), std::pair(uint64_t{9}, 512 * kMiB));
}

TEST(PolicyKeys, ATimeMayHaveAFractionOfASecond) {
  for (const char* time : {"'1970-01-01T00:01:00.000Z'", "1970-01-01T01:01:00.25+01:00"}) {
    EXPECT_EQ(Load(fmt::format("allow = [{{ host = 'a.test', until = {} }}]", time)).allow.at(0).until_ms,
              60'000);
  }
}

TEST(PolicyKeys, AMissingOrEmptyValueIsAnError) {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"[[mount]]\nsource = 'a'", "p.toml:1: mount: each [[mount]] needs `target`"},
           {"[[allow]]\nports = 1", "needs `host`"},
           {"allow = ['']", "is not a host"},
           {"[[deny]]\nhost = 'a.test'\nports = []", "none or any"},
           {"[[direct]]\nrange = '10.0.0.0/8'\nports = []", "from 1 to 64"},
           {"[[allow]]\nhost = 'a.test:1'\nports = 2", "not both"},
           {"[[git]]\nurl = 'a.test/b/c'\nsecret.command = []", "a secret is one of"}}) {
    EXPECT_THAT(ErrorOf([&] { Load(text); }), testing::HasSubstr(message));
  }
}

TEST(PolicyKeys, TheLargestPolicyIsCheckedAndWrittenSoThatItLoads) {
  Policy policy;
  for (size_t i = 0; i < (kMaxHostRules / 2) - 1; ++i) {
    policy.allow.push_back(
        {.host = fmt::format("h{}.a.test", i), .methods = {"GET"}, .origin = std::string(200, 'p')});
    policy.deny.push_back({fmt::format("h{}.b.test", i)});
  }
  policy.allow.push_back({.host = "h7.a.test"});
  policy.workspace.hide.assign(3000, "a.b");
  EXPECT_THAT(PolicyWarnings(policy),
              testing::ElementsAre(testing::HasSubstr("the limits on h7.a.test do nothing")));
  const std::string text = PolicyToml(policy);
  EXPECT_LE(text.size(), kMaxTomlSize);
  EXPECT_EQ(Load(text).allow.size(), policy.allow.size());
}

TEST(PolicyExplain, SaysWhatTheGatewayWouldDo) {
  const Policy policy = Load(
      R"(allow = ["*", { host = "a.test", secret.env = "KEY" }, { host = "host.cordon.internal:80", ask = true }]
                                deny = ["no.test"])");
  for (const auto& [url, words] : std::map<std::string, std::string>{
           {"b.test", "allowed by the rule for * (p.toml:1), if its address is public"},
           {"https://a.test/x", "it is intercepted"},
           {"https://a.test/x?_method=PUT", "refused: the parameter _method"},
           {"http://host.cordon.internal", "once you grant it"},
           {"http://169.254.169.254/", "refused: its address 169.254.169.254 is link-local"},
           {"10.0.0.1", "refused: its address 10.0.0.1 is private"},
           {"no.test", "refused: the policy denies no.test"}}) {
    const auto [allowed, why] = ExplainRequest(policy, "GET", url);
    EXPECT_THAT(why, testing::HasSubstr(words));
    EXPECT_EQ(allowed, !words.starts_with("refused")) << url;
  }
}

}  // namespace
}  // namespace cordon::client
