#include "client/policy/file.h"
#include "client/policy/flags.h"
#include "common/policy/git_remote.h"
#include "common/protocol/gateway.h"
#include "tests/unit/support.h"

namespace cordon::client {
namespace {

using testing::HasSubstr;

Policy Parse(std::string_view text) { return ParsePolicy({}, text, "/etc/ci/p.toml"); }

constexpr std::string_view kSample = R"(version = 1
[limits]
memory = "2G"
timeout = 90
cpus = 0.5

[llm.Anthropic]
secret = { file = "key.txt" }
upstream = "Proxy.example.com/llm/"

[[mount]]
source = "data"
target = "/data/"
)";

TEST(PolicyFile, IsRead) {
  const Policy policy = Parse(kSample);
  EXPECT_EQ(policy.limits.memory, 2 * kGiB);
  EXPECT_EQ(policy.limits.timeout_ms, 90'000);
  EXPECT_EQ(policy.limits.cpus, 0.5);
  EXPECT_EQ(policy.limits.pids, 512);
  EXPECT_EQ(policy.llm.at("anthropic").secret.file, "/etc/ci/key.txt");
  EXPECT_EQ(policy.llm.at("anthropic").upstream, "https://proxy.example.com/llm");
  EXPECT_EQ(policy.mounts.at(0).source, "/etc/ci/data");
  EXPECT_EQ(policy.mounts.at(0).target, "/data");
}

TEST(PolicyFile, IsTheSameAsWindowsSavesIt) {
  std::string saved = "\xef\xbb\xbf";
  for (const char c : kSample) saved += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(Encode(GatewaySetup{Parse(saved)}), Encode(GatewaySetup{Parse(kSample)}));
}

TEST(PolicyFile, ErrorsNameTheLineTheKeyAndTheFix) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[limits]\nmemroy = 1", "p.toml:2: limits.memroy: unknown key; did you mean memory?"},
      {"[Limits]", "did you mean limits?"},
      {"[limits]\npackages = 'npm'", "at the top of the file"},
      {"[limits]\nmemory = 512",
       "p.toml:2: limits.memory: the memory limit is 512B, but must be between 64MiB"},
      {"[limits]\npids = 1.5", "not a whole number"},
      {"[limits]\nmemory = 4G", "p.toml:2: not TOML"},
      {"version = 1\n[[~deny]]", "p.toml:2: not TOML"},
      {"version = 1\nalarmsé = true", "p.toml:2: not TOML"},
      {"agent = «claude»", "straight quotes"},
      {"[llm.antropic]", "did you mean anthropic?"},
      {"[llm.anthropic]\nupstream = 'http://example.com'\nsecret.env = 'KEY'", "unencrypted"},
      {"[llm.anthropic]\nsecret = { env = 'A', file = 'b' }", "a secret is one of"},
      {"[[mount]]\nsource = 'a'\ntarget = '/data/../etc'", "needs /etc for itself"},
      {"[workspace]\nin_place = 'yes'", "true or false"},
      {"[llm.openai]\nmodels = []", "none or any"},
      {"[llm.openai]\nmodels = 'a, b'", "one pattern for each item"},
      {"[[git]]\nurl = 'github.com'", "names no repository"},
      {"[[git]]\nurl = 'github.com/a/b'\ngithub_app = 12", "needs the App's key"},
      {"[[git]]\nurl = 'https://me:token@github.com/a/b'", "cannot hold a user name or password"},
      {"version = 1\ralarms = true\r", "LF or CRLF"},
      {"```toml\nversion = 1\n```", "remove the Markdown fence"},
      {"version = 1\nalarms\u00a0= true", "non-breaking space"},
      {"version = 2", "reads version 1"},
      {"a = " + std::string(100'000, '['), "not TOML"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(ErrorOf([&] { Parse(text); }), HasSubstr(message));
}

TEST(PolicyFile, DeepKeysDoNotOverflowTheStack) {
  std::string key;
  for (int i = 0; i < 300'000; ++i) key += "a.";
  EXPECT_THAT(ErrorOf([&] { Parse(key + "a = 1"); }), HasSubstr("at most 2000 dots"));
}

TEST(PolicyFile, AKeyPastedInByMistakeIsNotShown) {
  for (const char* secret : {"'sk-ant-12345'", "{ env = 'sk-ant-12345' }"}) {
    const std::string error = ErrorOf([&] { Parse(std::string("[llm.anthropic]\nsecret = ") + secret); });
    EXPECT_THAT(error, testing::AllOf(HasSubstr("p.toml:2"), testing::Not(HasSubstr("12345"))));
  }
}

TEST(PolicyFlags, ReplaceValuesAndAddToLists) {
  const std::string file = testing::TempDir() + "flags.toml";
  WriteFile(file, kSample);
  const Policy policy = EffectivePolicy(
      {}, {{file}, {{"memory", {"1G"}}, {"mount", {"/srv:/more:ro"}}, {"agent", {"Claude"}}}});
  fs::remove(file);
  EXPECT_EQ(policy.limits.memory, kGiB);
  EXPECT_EQ(policy.limits.timeout_ms, 90'000);
  EXPECT_EQ(policy.mounts.size(), 2);
  EXPECT_EQ(policy.llm.at("anthropic").upstream, "https://proxy.example.com/llm");
}

TEST(PolicyFile, EveryFormOfARemoteNamesOneRepository) {
  for (const char* url :
       {"https://github.com/acme/widgets", "HTTPS://GitHub.com/Acme/Widgets.git/", "github.com/acme/widgets",
        "git@github.com:acme/widgets.git", "ssh://git@github.com:2222/acme/widgets"}) {
    EXPECT_EQ(RepositoryName(HttpsRemote(url)), "github.com/acme/widgets") << url;
  }
}

TEST(PolicyFlags, EachForgesOwnCloneUrlsWork) {
  for (const auto& [given, url, username] : std::to_array<std::array<std::string, 3>>({
           {"https://org@dev.azure.com/org/My%20Project/_git/r",
            "https://dev.azure.com/org/My%20Project/_git/r", "org"},
           {"git@ssh.dev.azure.com:v3/org/p/r", "https://dev.azure.com/org/p/_git/r", "x-access-token"},
           {"org@vs-ssh.visualstudio.com:v3/org/p/r", "https://org.visualstudio.com/p/_git/r",
            "x-access-token"},
           {"ssh://git@ssh.github.com:443/a/b", "https://github.com/a/b", "x-access-token"},
           {"ssh://git@altssh.gitlab.com:443/a/b/c.git", "https://gitlab.com/a/b/c.git", "x-access-token"},
           {"https://ada@bitbucket.org/a/b.git", "https://bitbucket.org/a/b.git", "ada"},
           {"git@bitbucket.org:a/b.git", "https://bitbucket.org/a/b.git", "x-token-auth"},
           {"ssh://git@code.test:7999/a/b.git", "https://code.test/scm/a/b.git", "x-access-token"},
       })) {
    const GitPolicy git = EffectivePolicy({}, {{}, {{"git", {given}}}}).git.at(0);
    EXPECT_EQ(std::pair(git.url, git.username), std::pair(url, username)) << given;
  }
  for (const char* url : {"https://ghp_token@github.com/a/b", "ssh://-oProxyCommand=x/a",
                          "ssh://a:pw@h.test/a", "git@h.test:-a/b", "-a@h.test:a"})
    EXPECT_THROW(HttpsRemote(url), Error) << url;
}

TEST(PolicyFlags, ARateIsInBitsOrBytesAsItSays) {
  for (const char* rate : {"8Mbit", "8 mbit/s", "8Mbps", "8Mb/s", "8000kbit", "1000000"})
    EXPECT_EQ(ParseRate(rate), 1'000'000) << rate;
  for (const char* rate : {"1M", "1MB/s", "1MiB/s", "1MBps"}) EXPECT_EQ(ParseRate(rate), kMiB) << rate;
  EXPECT_THAT(ErrorOf([] { ParseRate("8Mb"); }), testing::HasSubstr("bits or bytes"));
}

TEST(PolicyFlags, NothingIsOpenByDefault) {
  const Policy policy = EffectivePolicy({}, {});
  EXPECT_TRUE(policy.llm.empty() && policy.mounts.empty() && policy.env.empty() &&
              policy.workspace.path.empty());
}

}  // namespace
}  // namespace cordon::client
