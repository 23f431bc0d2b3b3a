#include "common/net/url.h"

#include "common/base/error.h"
#include "common/net/parent_proxy.h"
#include "tests/unit/support.h"

namespace cordon {
namespace {

using Syntax = UrlParts::Syntax;

std::string PartsOf(std::string_view text, Syntax syntax = Syntax::kStandard) {
  const UrlParts url = UrlParts::Split(text, syntax);
  return fmt::format("{}|{}|{}|{}|{}|{}|{}", url.scheme, url.login.value_or("-"), url.host,
                     url.port.value_or("-"), url.path, url.query, url.fragment);
}

TEST(UrlParts, FollowTheStandard) {
  EXPECT_EQ(PartsOf("HTTPS://me:p@ss@a.test:8443/x/y?q=/1#top"), "https|me:p@ss|a.test|8443|/x/y|?q=/1|#top");
  EXPECT_EQ(PartsOf("a.test"), "|-|a.test|-|||");
  EXPECT_EQ(PartsOf("[::1]:80/"), "|-|::1|80|/||");
  EXPECT_EQ(PartsOf("a.test/?next=http://b.test"), "|-|a.test|-|/|?next=http://b.test|");
  EXPECT_EQ(PartsOf("http://a.test#@b.test"), "http|-|a.test|-|||#@b.test");
  EXPECT_EQ(PartsOf("http://a.test/@scope"), "http|-|a.test|-|/@scope||");
  EXPECT_EQ(PartsOf(""), "|-||-|||");
}

TEST(UrlParts, ReadGitsRemotes) {
  EXPECT_EQ(PartsOf("git@a.test:acme/w.git", Syntax::kGitRemote), "ssh|git|a.test|-|acme/w.git||");
  EXPECT_EQ(PartsOf("ssh://git@a.test:22/acme/w", Syntax::kGitRemote), "ssh|git|a.test|22|/acme/w||");
  EXPECT_EQ(PartsOf("a.test:8443/acme/w", Syntax::kGitRemote), "|-|a.test|8443|/acme/w||");
}

TEST(UrlParts, LoseNoByte) {
  Dice dice;
  for (int round = 0; round < 20'000; ++round) {
    const std::string text = dice.Text("a1:/@?#[].", 12);
    const UrlParts url = UrlParts::Split(text);
    EXPECT_EQ(
        fmt::format("{}{}{}{}{}{}{}{}", url.scheme, url.scheme.empty() ? "" : "://", url.login.value_or(""),
                    url.login ? "@" : "", url.authority, url.path, url.query, url.fragment),
        text);
  }
}

TEST(Link, IsAnAbsoluteWebUrlWithNoLogin) {
  EXPECT_EQ(Link::Parse("http://A.test?x=1#y").value().target, "/?x=1");
  EXPECT_EQ(Link::Parse("https://[::1]:444/a").value().origin, (Origin{true, "::1", 444}));
  for (const char* text : {"/a", "a.test/a", "ftp://a.test/", "http://me@a.test/", "http://a.test:/",
                           "http://a.test:0/", "http://a.test:65536/", "http://[::1]x/", "http://[a.test]/",
                           "http://a.test\\@b.test/", "http://a.test/a b", "http:///a"}) {
    EXPECT_FALSE(Link::Parse(text)) << text;
  }
}

TEST(Url, NeverQuotesAnUnescapedPassword) {
  for (const char* text :
       {"https://me:hunter#2@a.test", "https://me:hunter?2@a.test/v1", "me:hunter/2@a.test"}) {
    EXPECT_THAT(ErrorOf([&] { Url::Parse(text); }), testing::StartsWith("a URL cannot hold a user name"))
        << text;
  }
}

TEST(ParentProxies, TakeAPasswordEscapedOrNot) {
  for (const char* text : {"http://me:a/b#c@proxy:3128/", " me:a%2Fb%23c@proxy:3128"}) {
    EXPECT_EQ(ParentProxy::Parse(text).login, "me:a/b#c");
    EXPECT_EQ(ParentProxy::Parse(text).origin, (Origin{false, "proxy", 3128}));
  }
  EXPECT_THAT(ErrorOf([] { ParentProxy::Parse("socks5://proxy"); }), testing::HasSubstr("only an http://"));
}

}  // namespace
}  // namespace cordon
