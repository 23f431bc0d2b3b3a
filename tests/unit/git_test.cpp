#include "common/base/text.h"
#include "common/sys/process.h"
#include "gateway/git/pack.h"
#include "tests/unit/support.h"

namespace cordon::gateway::git {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

const ObjectId kOne(40, '1');
const ObjectId kTwo(40, '2');

std::string Lines(std::initializer_list<std::string> lines) {
  std::string body;
  for (const auto& line : lines) body += ToPktLine(line);
  return body + "0000";
}

std::string Command(std::string_view ref) { return fmt::format("{} {} {}", kOne, kTwo, ref); }

TEST(Push, IsReadHoweverItArrives) {
  const std::string body = Lines(
      {"shallow " + kOne + "\n", Command("refs/heads/a") + "\0 report-status"s, Command("refs/heads/b\n")});
  Push push;
  for (size_t size = 0; size < body.size(); ++size) ASSERT_FALSE(push.Parse(body.substr(0, size)));
  ASSERT_TRUE(push.Parse(body + "PACK"));
  EXPECT_EQ(push.size(), body.size());
  EXPECT_EQ(push.updates().size(), 2);
  EXPECT_EQ(push.updates().at(1).ref, "refs/heads/b");
}

TEST(Push, FormsThatOnlyAServerWouldTakeAreRefused) {
  const std::string first = Command("refs/heads/a") + "\0 report-status"s;
  for (const std::string& body : {
           Lines({first, Command("refs/heads/b") + "\0 push-options"s}),
           Lines({first, "shallow " + kOne}),
           Lines({first, "push-cert"}),
           Lines({first, Command("refs/heads/a")}),
           Lines({"shallow " + kOne + "\0 object-format=sha256"s, first}),
           Lines({"push-cert\0"s, Command("refs/heads/a")}),
           Lines({Command("refs/heads/a/../main")}),
           Lines({Command("refs/heads/a b")}),
           Lines({Command("refs/heads/a\nrefs/heads/b")}),
           Lines({Command("HEAD")}),
           Lines({std::string(40, 'A') + " " + kTwo + " refs/heads/a"}),
           Lines({""}),
           "0001"s,
           "+004"s,
           "ffff"s,
       }) {
    EXPECT_THROW(Push().Parse(body), Unreadable) << Printable(body);
  }
}

TEST(Push, ASignedOneIsKnownAndItsRefsAreNamed) {
  Push push;
  ASSERT_TRUE(push.Parse(Lines({"push-cert\0 report-status"s, "certificate version 0.1\n", "\n",
                                Command("refs/heads/a\n"), "push-cert-end\n"})));
  EXPECT_TRUE(push.IsSigned());
  EXPECT_EQ(push.Rejection({{"refs/heads/a", "no"}}), Lines({"unpack ok\n", "ng refs/heads/a cordon: no\n"}));
}

TEST(Push, AHooksWordsAreNotTakenForTheServers) {
  Push push;
  push.Parse(Lines({Command("refs/heads/a") + "\0 side-band-64k"s}));
  const std::string reply =
      Lines({"\2" + ToPktLine("ok refs/heads/main\n"), "\1" + Lines({"unpack ok\n", "ok refs/heads/a\n"})});
  EXPECT_THAT(push.Accepted(reply), ElementsAre("refs/heads/a"));
}

// The ids of a line of commits, oldest first, and then their pack.
std::pair<std::vector<std::string>, std::string> RealPack(std::string_view options) {
  const std::string script =
      fmt::format(R"sh(cd "$(mktemp -d)"; trap 'rm -rf "$PWD"' EXIT; git init -q -b main
      for n in 1 2 3 4 5 6; do echo $n > f; git add f; git -c user.name=a -c user.email=a commit -qm "$(seq 300) $n"; done
      git rev-list --reverse main; echo main | git pack-objects -q --revs --stdout {})sh",
                  options);
  const std::string output = OutputOf({.path = "/bin/sh", .arguments = {"-ec", script}});
  const auto ids = Split(std::string_view(output).substr(0, output.find("\nPACK")), '\n');
  return {{ids.begin(), ids.end()}, output.substr(output.find("PACK"))};
}

TEST(Pack, GivesTheAncestryOfGitsOwnPacksByteByByte) {
  for (const char* options : {"", "--delta-base-offset", "--window=0"}) {
    const auto [ids, pack] = RealPack(options);
    PackReader reader(false);
    for (size_t size = 0; !reader.Parse(std::string_view(pack).substr(0, size)); ++size)
      ASSERT_LT(size, pack.size());
    EXPECT_EQ(reader.commits().size(), 6) << options;
    EXPECT_TRUE(TraceAncestry(reader.commits(), ids.front(), ids.back()).proved);
    EXPECT_FALSE(TraceAncestry(reader.commits(), ids.back(), ids.front()).proved);
  }
}

TEST(Pack, ADamagedOneProvesNothingFalse) {
  const auto [ids, whole] = RealPack("--delta-base-offset");
  Dice dice;
  for (int round = 0; round < 2000; ++round) {
    std::string pack = whole;
    pack[dice.Below(pack.size())] = static_cast<char>(dice.Below(256));
    PackReader reader(false);
    ErrorOf([&] { reader.Parse(pack); });
    ASSERT_FALSE(TraceAncestry(reader.commits(), ids.back(), ids.front()).proved);
  }
}

TEST(Pack, SaysWhereItsKnowledgeEnds) {
  EXPECT_THAT(TraceAncestry({{"c", {"b", "x"}}, {"b", {"y"}}}, "a", "c").frontier,
              testing::UnorderedElementsAre("x", "y"));
}

}  // namespace
}  // namespace cordon::gateway::git
