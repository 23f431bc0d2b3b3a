#include <sys/socket.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/net/url.h"
#include "common/protocol/channel.h"
#include "common/sys/process.h"
#include "tests/unit/support.h"

namespace cordon {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

TEST(Units, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"4G", "4g", "4GB", "4Gi", "4GiB", "4 gib", " 4096M ", "4294967296", "4.0G"}) {
    EXPECT_EQ(ParseSize(text), 4 * kGiB) << text;
  }
  for (const char* text : {"", "G", "-1G", "4X", "4G4", "1,5G", "nan", "inf", "1e9", "99999999999T"}) {
    EXPECT_THAT(ErrorOf([&] { ParseSize(text); }), HasSubstr("is not a size")) << text;
  }
}

TEST(Units, DurationsAreReadAsPeopleTypeThem) {
  for (const char* text : {"90m", "1.5h", "1h30m", "1H 30M", "5400", "90 minutes"}) {
    EXPECT_EQ(ParseDuration(text), 5'400'000) << text;
  }
  for (const char* text : {"", "soon", "1h30", "1:30", "-5s"}) {
    EXPECT_THAT(ErrorOf([&] { ParseDuration(text); }), HasSubstr("is not a duration")) << text;
  }
}

TEST(Text, NothingThatATerminalObeysIsPrintable) {
  EXPECT_EQ(Printable("\x1b[2Ja\r\n\x7f"), "\\x1b[2Ja\\x0d\\n\\x7f");
  EXPECT_EQ(Printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(Printable("\xff\xe2\x80"), "\\xff\\xe2\\x80");
  EXPECT_EQ(Printable("naïve 日本"), "naïve 日本");
}

TEST(Text, WordsAreQuotedForAShell) {
  EXPECT_EQ(ShellWords({"a-b", "it's", "", "$x"}), R"(a-b 'it'\''s' '' '$x')");
}

TEST(Url, IsNormalised) {
  EXPECT_EQ(Url::Parse(" HTTPS://API.Example.com:443/v1/ ").ToString(), "https://api.example.com/v1");
  EXPECT_EQ(Url::Parse("example.com:8443").ToString(), "https://example.com:8443");
  EXPECT_EQ(Url::Parse("http://[::1]:8080").ToString(), "http://[::1]:8080");
}

TEST(Url, KeepsAPasswordOutOfItsError) {
  const std::string error = ErrorOf([] { Url::Parse("https://me:hunter2@example.com"); });
  EXPECT_THAT(error, testing::AllOf(HasSubstr("password"), testing::Not(HasSubstr("hunter2"))));
}

TEST(Url, KnowsLoopback) {
  for (const char* url : {"localhost", "127.0.0.2", "[::1]"})
    EXPECT_TRUE(Url::Parse(url).origin.IsLoopback()) << url;
  for (const char* url : {"localhost.evil.test", "127.0.0.1.evil.test", "128.0.0.1"}) {
    EXPECT_FALSE(Url::Parse(url).origin.IsLoopback()) << url;
  }
}

TEST(Spawn, ReportsWhatFailedInTheChild) {
  EXPECT_EQ(ErrorOf([] { Spawn({.path = "/bin/true", .prepare = [] { Fail("step {}", 2); }}); }), "step 2");
}

TEST(Spawn, PassesOnNothingUnasked) {
  const Fd inheritable(socket(AF_UNIX, SOCK_STREAM, 0));
  // 3 is its listing.
  EXPECT_EQ(OutputOf({.path = "/bin/ls", .arguments = {"/proc/self/fd"}}), "0\n1\n2\n3\n");
  EXPECT_EQ(OutputOf({.path = "/usr/bin/env"}), "");
}

}  // namespace
}  // namespace cordon
