#include <openssl/ssl.h>

#include "client/policy/host_rules.h"
#include "common/base/text.h"
#include "common/http/tls.h"
#include "common/net/parent_proxy.h"
#include "common/policy/rule_engine.h"
#include "gateway/core/frame_masker.h"
#include "gateway/egress/hello.h"
#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

using testing::HasSubstr;

std::string Verdict(std::string_view address, Scope max_scope) {
  const std::vector<DenyRule> deny = {{"198.51.100.0/24"}};
  const auto refusal = CheckAddress(Address::Parse(address).value(), 80, false, max_scope,
                                    Ipv4Range::Parse("10.42.0.0/16"), DenyList(deny));
  return refusal ? refusal->reason : "";
}

TEST(Addresses, LinkLocalAndThePoolNeverPassInAnySpelling) {
  for (const auto address :
       Split("169.254.169.254 2852039166 0xa9fea9fe 0251.0376.0251.0376 169.254.43518 ::ffff:169.254.169.254 "
             "::ffff:a9fe:a9fe "
             "::169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: 2001:0:1:2:3:4:5601:5601 fe80::1 "
             "fd00:ec2::254 "
             "10.42.0.1 ::ffff:10.42.255.2 64:ff9b::10.42.3.1 0.0.0.0 0 :: 224.0.0.1 255.255.255.255",
             ' ')) {
    EXPECT_THAT(Verdict(address, Scope::kPrivate), HasSubstr("no rule can allow")) << address;
  }
}

TEST(Addresses, PrivateOnesNeedARuleThatAllowsThem) {
  for (const auto address : Split("127.0.0.1 127.1 ::1 10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 "
                                  "::ffff:192.168.0.1 2002:c0a8:101::",
                                  ' ')) {
    EXPECT_THAT(Verdict(address, Scope::kPublic), HasSubstr("private = true")) << address;
    EXPECT_EQ(Verdict(address, Scope::kPrivate), "") << address;
  }
  for (const auto address : Split("8.8.8.8 172.32.0.1 2606:4700::1 64:ff9b::808:808", ' '))
    EXPECT_EQ(Verdict(address, Scope::kPublic), "") << address;
  EXPECT_THAT(Verdict("64:ff9b::198.51.100.1", Scope::kPrivate), HasSubstr("denies"));
}

TEST(Hosts, AWildcardIsForSubdomainsAlone) {
  EXPECT_TRUE(MatchesHost("*.example.org", NormalHost("A.b.Example.org.")));
  for (const char* host :
       {"example.org", "badexample.org", "a.example.org.test", ".example.org", "a b.example.org"}) {
    EXPECT_FALSE(MatchesHost("*.example.org", NormalHost(host))) << host;
  }
  EXPECT_FALSE(MatchesHost("*", "host.cordon.internal"));
}

TEST(Hosts, AreReadAsPeopleWriteThem) {
  for (const char* text :
       {"example.org", " Example.ORG ", "https://example.org", "https://example.org/", "example.org."}) {
    EXPECT_EQ(client::HostSpec::Parse(text).host, "example.org");
  }
  EXPECT_EQ(client::HostSpec::Parse("[2001:DB8::1]:22").port, 22);
  for (const char* text : {"a.org,b.org", "ex*.org", ".example.org", "example.org:0", "me:pw@example.org",
                           "https://example.org/path", "169.254.169.254"}) {
    AllowRule rule;
    EXPECT_NE(ErrorOf([&] { client::SetHost(rule, text), Validate(rule); }), "") << text;
  }
}

TEST(Paths, OneStarStaysInItsSegment) {
  EXPECT_TRUE(MatchesPath("/repos/*/issues", "/repos/a/issues"));
  EXPECT_FALSE(MatchesPath("/repos/*/issues", "/repos/a/b/issues"));
  EXPECT_TRUE(MatchesPath("/repos/**/issues", "/repos/a/b/issues"));
  EXPECT_FALSE(Permits({.paths = {"/repos/*/issues"}}, "GET", "/repos/a%2Fb/issues"));
}

TEST(ParentProxies, AreBypassedAsCurlWould) {
  const Route route{"", "proxy:3128", "", "localhost, .corp.test,10.0.0.0/8 one.test:8443"};
  for (const char* host : {"corp.test", "a.corp.test", "10.1.1.1", "one.test:8443", "127.0.0.1"})
    EXPECT_FALSE(ParentProxy::For(route, Url::Parse(host).origin)) << host;
  for (const char* host : {"mycorp.test", "11.1.1.1", "one.test"})
    EXPECT_TRUE(ParentProxy::For(route, Url::Parse(host).origin)) << host;
}

std::string RealHello(const char* host) {
  const TlsSession session = TlsClient("none").NewSession(host);
  SSL_set_bio(session.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_do_handshake(session.get());
  std::string bytes(BIO_ctrl_pending(SSL_get_wbio(session.get())), '\0');
  BIO_read(SSL_get_wbio(session.get()), bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

TEST(Hellos, AreReadWhereverTheyAreCut) {
  const std::string whole = RealHello("example.org");
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_EQ(ReadHello(whole.substr(0, size)).kind, Hello::Kind::kIncomplete);
  std::string bytewise;
  for (const char byte : whole.substr(5)) bytewise += std::string("\x16\x03\x01\x00\x01", 5) + byte;
  EXPECT_EQ(ReadHello(whole).server_name, "example.org");
  EXPECT_EQ(ReadHello(bytewise).server_name, "example.org");
  EXPECT_EQ(ReadHello("\r\nget / HTTP/1.1\r\n").kind, Hello::Kind::kHttp);
}

TEST(FrameMaskers, KeepTheFramesWhereverTheStreamIsCut) {
  const auto frames = [](const std::string& first, const std::string& second) {
    return "\x01\x06" + first + "\x80\x06" + second;
  };
  const std::string sent = frames("a01234", "56789b");
  for (size_t cut = 0; cut <= sent.size(); ++cut) {
    FrameMasker masker({"0123456789"});
    std::string received(masker.Feed(sent.substr(0, cut)));
    received += masker.Feed(sent.substr(cut));
    EXPECT_EQ(received, frames("a*****", "*****b"));
  }
}

}  // namespace
}  // namespace cordon::gateway
