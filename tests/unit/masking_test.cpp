#include "common/base/text.h"
#include "common/base/units.h"
#include "gateway/core/frame_masker.h"
#include "gateway/core/grpc_masker.h"
#include "gateway/core/masker.h"
#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

using testing::HasSubstr;
using testing::Not;

// What is released for each piece, when the stream is cut as `dice` says.
std::vector<std::string> Released(auto masker, std::string_view stream, Dice dice) {
  std::vector<std::string> released;
  for (size_t at = 0, size = 0; at < stream.size(); at += size) {
    size = 1 + dice.Below(12);
    released.emplace_back(masker.Feed(stream.substr(at, size)));
  }
  return released;
}

std::string GrpcMessage(const std::string& payload, char flags = 0) {
  return std::string{flags, 0, 0, 0, static_cast<char>(payload.size())} + payload;
}

TEST(Masker, MasksTheSameHoweverTheStreamIsCut) {
  for (const std::vector<std::string>& secrets :
       {std::vector<std::string>{"abababab", "aabbaabbab"}, {"abab \"b}ab", "bbbbbbbb"}}) {
    Dice dice;
    for (int round = 0; round < 1000; ++round) {
      const std::string text = dice.Text("ab \n", 20) + secrets[dice.Below(2)] + dice.Text("ab", 20) + "\n";
      const std::string masked = Join(Released(Masker(secrets), text, dice), "");
      ASSERT_EQ(masked, Masker(secrets).MaskWhole(text));
      ASSERT_EQ(masked.size(), text.size());
      for (const auto& secret : secrets) ASSERT_FALSE(masked.contains(secret)) << text;
    }
  }
}

TEST(Masker, ReleasesTheSamePiecesWhateverTheSecretUnlessItWasSent) {
  const std::vector<std::string> one = {"sk-abcdefghijklmnop"};
  const std::vector<std::string> other = {"sk-zyxwvutsrqponmlkjihgfedcba"};
  Dice dice;
  for (int round = 0; round < 500; ++round) {
    const std::string guess = (dice.Below(2) == 0 ? one : other)[0].substr(0, dice.Below(19));
    const std::string text = dice.Text("ks- }\n", 30) + guess + dice.Text("# \n", 9);
    ASSERT_EQ(Released(Masker(one), text, dice), Released(Masker(other), text, dice)) << text;
    const std::string frame = "\x81" + std::string(1, static_cast<char>(text.size())) + text;
    ASSERT_EQ(Released(FrameMasker(one), frame, dice), Released(FrameMasker(other), frame, dice)) << text;
    ASSERT_EQ(Released(GrpcMasker(one), GrpcMessage(text), dice),
              Released(GrpcMasker(other), GrpcMessage(text), dice));
  }
}

TEST(Masker, DelaysNoEvent) {
  Masker masker({"sk-ant-secret"});
  for (const char* event : {"data: sk-ant\n\n", R"({"text":"sk-ant"})", "[1]", "<p>", "Counting: 3%\r"})
    EXPECT_EQ(masker.Feed(event), event);
  EXPECT_EQ(masker.Feed("key: sk-ant"), "key: ");
  EXPECT_EQ(masker.Feed("-secret\n"), "*************\n");
  EXPECT_EQ(GrpcMasker({"sk-ant-secret"}).Feed(GrpcMessage("sk-ant")), GrpcMessage("sk-ant"));
}

TEST(Masker, HoldsBackABoundedAmount) {
  EXPECT_EQ(Masker({"sk-ant-secret"}).Feed(std::string(kMiB, 'a')).size(), kMiB - (16 * kKiB));
}

TEST(Masker, KnowsTheUsualEncodings) {
  const std::string secret = "a/b+c=d???~~~0123456789";
  const Masker masker({secret});
  EXPECT_EQ(masker.MaskWhole("a%2Fb%2Bc%3Dd%3F%3F%3F~~~0123456789"), std::string(35, '*'));
  EXPECT_EQ(masker.MaskWhole(Replaced(secret, "/", "\\/")), std::string(secret.size() + 1, '*'));
  for (const std::string user : {"", "a:", "ab:", "abc:"}) {
    const std::string digits = Base64(user + secret + "!");
    for (const std::string& text : {digits, Replaced(Replaced(digits, "+", "-"), "/", "_")})
      EXPECT_THAT(masker.MaskWhole(text), HasSubstr(std::string(29, '*'))) << user;
  }
}

TEST(GrpcMaskers, MaskInEachMessageAndRefuseWhatTheyCannotRead) {
  const std::vector<std::string> secrets = {"0123456789"};
  const std::string gzipped = FromBase64("H4sIAAAAAAACA0syMDQyNjE1M7ewBAClMTEmCwAAAA==");
  const std::string stream = GrpcMessage("") + GrpcMessage("a0123456789") + GrpcMessage(gzipped, 1);
  EXPECT_EQ(Join(Released(GrpcMasker(secrets), stream, Dice()), ""),
            GrpcMessage("") + GrpcMessage("a**********") + GrpcMessage("b**********"));
  EXPECT_THAT(ErrorOf([&] { GrpcMasker(secrets).Feed("0123456789"); }), HasSubstr("cannot be read"));
  EXPECT_THAT(ErrorOf([&] { GrpcMasker(secrets).Feed(GrpcMessage("0123456789", 1)); }), Not(""));
}

}  // namespace
}  // namespace cordon::gateway
