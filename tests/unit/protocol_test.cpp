#include <sys/socket.h>

#include <bit>
#include <set>

#include "common/protocol/gateway.h"
#include "common/protocol/launcher.h"
#include "common/sys/files.h"
#include "launcher/shared/inspector_protocol.h"
#include "launcher/shared/supervisor_protocol.h"
#include "netplane/wiring.h"
#include "tests/unit/support.h"

namespace cordon {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

Code CodeOf(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    return error.code();
  }
  throw std::logic_error("it did not fail");
}

std::string Enveloped(std::string_view type, std::string_view body, int version = 1) {
  return fmt::format(R"({{"type":"{}","version":{},"body":{}}})", type, version, body);
}

TEST(Documents, AnAbsentFieldHasItsDefault) {
  const auto run = Deserialized<RunRequest>(Enveloped("launcher.run", R"({"policy":{"limits":{"pids":9}}})"));
  EXPECT_EQ(run.policy.limits.pids, 9);
  EXPECT_EQ(run.policy.limits.memory, Limits().memory);
  EXPECT_TRUE(run.policy.alarms);
}

TEST(Documents, AnUnknownFieldIsIgnoredUnlessItCouldRestrict) {
  EXPECT_EQ(Deserialized<LiveRun>(Enveloped("live_run", R"({"id":"a","later":[1]})")).id, "a");
  const auto request = [](std::string_view value) {
    return Enveloped("launcher.run", fmt::format(R"({{"policy":{{"allow":[{{"later":{}}}]}}}})", value));
  };
  for (const char* unset : {"null", "false", "0", R"("")", "[]", "{}"})
    EXPECT_EQ(Deserialized<RunRequest>(request(unset)).policy.allow.size(), 1);
  for (const char* set : {"true", "1", R"("x")", "[0]", R"({"a":0})"})
    EXPECT_EQ(CodeOf([&] { Deserialized<RunRequest>(request(set)); }), Code::kLaterVersion) << set;
}

TEST(Documents, ALaterVersionOrAnotherTypeIsRefused) {
  EXPECT_EQ(CodeOf([] { Deserialized<LiveRun>(Enveloped("live_run", "{}", 3)); }), Code::kLaterVersion);
  EXPECT_EQ(CodeOf([] { Deserialized<LiveRun>(Enveloped("lease", "{}")); }), Code::kProtocolError);
  for (const char* body :
       {R"({"owner":-1})", R"({"owner":"0"})", R"({"command":{}})", R"({"owner":4294967296})"}) {
    EXPECT_EQ(CodeOf([&] { Deserialized<LiveRun>(Enveloped("live_run", body)); }), Code::kProtocolError)
        << body;
  }
}

TEST(Documents, AFailureWithAnUnknownCodeIsStillAFailure) {
  const auto failure = Deserialized<Failure>(Enveloped("failure", R"({"code":"later","message":"why"})"));
  EXPECT_EQ(std::pair(failure.code, failure.message), std::pair(Code::kInternal, "why"s));
}

TEST(Documents, NoTwoMessagesShareAName) {
  using All = boost::mp11::mp_unique<boost::mp11::mp_append<
      ToLauncher, FromLauncher, ToSupervisor, FromSupervisor, ControlRequest, ControlReply, ToInit, FromInit,
      ToGateway, FromGateway, SecretsToGateway, SecretsFromGateway, ToNetplane, FromNetplane,
      launcher::ToMonitor, launcher::FromMonitor, launcher::ToInspector, launcher::FromInspector>>;
  std::set<std::string_view> names;
  boost::mp11::mp_for_each<boost::mp11::mp_transform<boost::mp11::mp_identity, All>>(
      [&](auto type) { names.insert(kFormatOf<typename decltype(type)::type>.name); });
  EXPECT_EQ(names.size(), std::variant_size_v<All>);
}

// Every field of a file that the first release wrote is still read, with the value that it had.
template <class T>
void ExpectToOpenWhole(const char* name) {
  const std::string text = ReadFile(fs::path(CORDON_FIXTURES) / "version-1" / name);
  const json::value now = Encode(Deserialized<T>(text));
  const json::value saved = ParseJson(text).at(1);
  for (const auto& field : saved.as_object())
    EXPECT_EQ(Field(now, field.key()), field.value()) << field.key();
}

TEST(Documents, TheSavedLeaseAndLiveRunOpenWhole) {
  ExpectToOpenWhole<netplane::Wiring>("lease.json");
  ExpectToOpenWhole<LiveRun>("live-run.json");
}

class ChannelTest : public testing::Test {
 protected:
  using Messages = std::variant<Ok, Failure, StartCommand, DropsQuery>;

  std::pair<Fd, Fd> ends = MakeSocketPair();
  Channel<Messages, Messages> sender{std::move(ends.first), "the receiver"};
  Channel<Messages, Messages> receiver{std::move(ends.second), "the sender", 4 * kMiB};

  static std::string Framed(const std::string& bytes) {
    const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(bytes.size()));
    return std::string(length.begin(), length.end()) + bytes;
  }

  std::string ErrorAfter(const std::string& bytes) {
    WriteAll(sender.fd(), bytes, "a frame");
    return ErrorOf([&] { receiver.Receive(); });
  }
};

TEST_F(ChannelTest, CarriesAnyBytesAndDescriptors) {
  const Pipe pipe = MakePipe();
  const std::vector<std::string> argv = {"\xff\xfe", "\"\\\n", ""};
  sender.Send(StartCommand{.argv = argv}, {*pipe.write});
  std::vector<Fd> fds;
  EXPECT_EQ(receiver.Expect<StartCommand>(&fds).argv, argv);
  WriteAll(*fds.at(0), "x", "the pipe");
  EXPECT_TRUE(AwaitReadable(*pipe.read, Clock::now()));
}

TEST_F(ChannelTest, RefusesAHugeMessageUnread) {
  EXPECT_THAT(ErrorAfter("\xff\xff\xff\x7f"), HasSubstr("more than"));
}

TEST_F(ChannelTest, RefusesNonsenseAndOtherChannelsMessages) {
  EXPECT_THAT(ErrorAfter(Framed("[]")), HasSubstr("cannot be read"));
  EXPECT_THAT(ErrorAfter(Framed(std::string(1000, '['))), HasSubstr("cannot be read"));
  EXPECT_THAT(ErrorAfter(Framed(Serialized(Shutdown{}))), HasSubstr("unexpected"));
}

TEST_F(ChannelTest, ThrowsThePeersFailureWithItsCodeAndFacts) {
  sender.Send(Failure{Code::kCeilingReached, "no room", {{"ceiling", "disk"}}});
  try {
    receiver.Expect<Ok>();
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(std::tuple(error.code(), std::string(error.what()), error.facts()),
              std::tuple(Code::kCeilingReached, "no room"s, Facts{{"ceiling", "disk"}}));
  }
}

TEST_F(ChannelTest, DoesNotWaitForTheRestOfAMessage) {
  for (const char byte : Framed(Serialized(Ok{}))) {
    EXPECT_FALSE(receiver.TryReceive());
    WriteAll(sender.fd(), {&byte, 1}, "a frame");
  }
  EXPECT_TRUE(receiver.TryReceive());
  EXPECT_EQ(CodeOf([&] { receiver.Receive(Clock::now()); }), Code::kNoAnswer);
}

TEST_F(ChannelTest, QueuesInOrderForASlowPeerAndGivesUpOnAStoppedOne) {
  const StartCommand large{.argv = {std::string(kMiB, 'x')}};
  sender.Post(large);
  sender.Post(Ok{}, {*MakePipe().read});
  std::vector<std::pair<size_t, size_t>> received;
  while (received.size() < 2) {
    sender.Flush();
    if (const auto next = receiver.TryReceive())
      received.emplace_back(next->message.index(), next->fds.size());
  }
  EXPECT_THAT(received, testing::ElementsAre(std::pair(2, 0), std::pair(0, 1)));
  EXPECT_EQ(CodeOf([&] {
              for (int count = 0; count < 40; ++count) sender.Post(large);
            }),
            Code::kNoAnswer);
}

TEST_F(ChannelTest, AnswersARunOfTheFirstReleaseInItsOwnForm) {
  WriteAll(sender.fd(), Framed(R"(["cordon::DropsQuery",{}])"), "a frame");
  receiver.Expect<DropsQuery>();
  receiver.Send(Failure{Code::kNotFound, "why"});
  shutdown(receiver.fd(), SHUT_WR);
  EXPECT_EQ(ReadAll(sender.fd(), "the answer"), Framed(R"(["cordon::Failure",{"message":"why"}])"));
}

}  // namespace

}  // namespace cordon
