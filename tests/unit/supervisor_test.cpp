#include <sys/mman.h>
#include <sys/syscall.h>

#include <protozero/pbf_writer.hpp>

#include "launcher/monitor/permissions.h"
#include "launcher/supervisor/alarms.h"
#include "launcher/supervisor/grants.h"
#include "launcher/supervisor/tally.h"
#include "tests/unit/support.h"

namespace cordon::launcher {
namespace {

using testing::HasSubstr;
using Verdict = Permissions::Verdict;

TEST(Permissions, EachRequestHasItsPhaseAndItsCount) {
  Permissions permissions;
  EXPECT_EQ(permissions.Judge(Ok{}, Phase::kRunning), Verdict::kForbidden);
  EXPECT_EQ(permissions.Judge(OpenTap{}, Phase::kRunning), Verdict::kAllowed);
  EXPECT_EQ(permissions.Judge(OpenTap{}, Phase::kRunning), Verdict::kForbidden);
  EXPECT_EQ(permissions.Judge(OpenConsole{}, Phase::kRunning), Verdict::kAllowed);
  EXPECT_EQ(permissions.Judge(OpenConsole{}, Phase::kSandboxKilled), Verdict::kTooLate);
  EXPECT_EQ(permissions.Judge(Conclude{}, Phase::kSandboxKilled), Verdict::kAllowed);
  EXPECT_EQ(permissions.Judge(Splice{}, Phase::kConcluding), Verdict::kForbidden);
}

TEST(LiveRun, OnlyOneThatPausesOutlivesItsTimeLimit) {
  using std::chrono::milliseconds;
  const int64_t now_ms = Clock::now().time_since_epoch() / milliseconds(1);
  LiveRun run{.deadline_ms = now_ms};
  EXPECT_EQ(run.KillTime().time_since_epoch(), milliseconds(now_ms));
  EXPECT_FALSE(run.IsInPauseGrace());

  run.pause_grace_ms = Policy{.pauses_on_timeout = true}.PauseGrace() / milliseconds(1);
  EXPECT_EQ(run.KillTime().time_since_epoch(), milliseconds(now_ms) + std::chrono::minutes(10));
  EXPECT_TRUE(run.IsInPauseGrace());
  run.deadline_ms = now_ms + 60'000;
  EXPECT_FALSE(run.IsInPauseGrace());
}

TEST(Outcome, TheFirstCauseStandsUnlessItIsReopened) {
  Outcome outcome;
  outcome.Stop({Code::kTimeLimit});
  outcome.Exit(3);
  EXPECT_EQ(std::pair(outcome.summary().ending, outcome.summary().status), std::pair(Ending::kTimedOut, 124));
  outcome.Reopen();
  outcome.Stop({Code::kTripwire, "why"});
  EXPECT_EQ(std::pair(*outcome.summary().code, outcome.summary().status), std::pair(Code::kTripwire, 137));
}

// As gVisor's remote sink frames it.
std::string TracePoint(char type, const std::function<void(protozero::pbf_writer&)>& fill) {
  std::string bytes = {8, 0, type, 0, 0, 0, 0, 0};
  protozero::pbf_writer point(bytes);
  {
    protozero::pbf_writer context(point, 1);
    context.add_string(8, "/work");
    context.add_string(9, "sh");
  }
  fill(point);
  return bytes;
}

TraceEvent Parsed(std::string_view bytes) {
  uint32_t lost = 0;
  return ParseTracePoint(bytes, lost).value();
}

TEST(Trace, ReadsAProgramWhoseArgumentsWereCutOff) {
  const std::string bytes = TracePoint(3, [](auto& point) {
    point.add_string(2, "/usr/bin/su");
    point.add_string(3, std::string(1000, 'x'));
  });
  const TraceEvent event = Parsed(std::string_view(bytes).substr(0, 100));
  EXPECT_EQ(std::tie(event.on, event.subject, event.program), std::tuple("exec", "/usr/bin/su", "sh"));
}

TEST(Trace, ResolvesARelativePath) {
  EXPECT_EQ(Parsed(TracePoint(7, [](auto& point) { point.add_string(6, "../etc/shadow"); })).subject,
            "/etc/shadow");
}

TEST(Alarms, DebuggingRaisesNoneUnlessItIsOfTheInitOrThePolicyAsks) {
  const auto trace_of = [](uint64_t pid) {
    return Parsed(TracePoint(6, [&](auto& point) {
      point.add_uint64(4, SYS_ptrace);
      point.add_uint64(6, pid);
    }));
  };
  EXPECT_EQ(FindAlarm({}, trace_of(7)), nullptr);
  EXPECT_NE(FindAlarm({}, trace_of(1)), nullptr);
  EXPECT_NE(FindAlarm({}, trace_of(0x1'0000'0001)), nullptr);
  const std::vector<AlarmRule> rules = {{"call", "ptrace"}};
  EXPECT_EQ(FindAlarm(rules, trace_of(7)), rules.data());
}

TEST(Alarms, RepeatsAreCountedAndTheRecordCanBeSealed) {
  const Fd file(memfd_create("record", MFD_CLOEXEC));
  Recorder recorder(Duplicate(*file), {});
  Outcome outcome;
  Counters counters;
  const std::vector<AlarmRule> rules = {{"exec", "*/rm", true}};
  Alarms alarms(rules, recorder, outcome, counters);
  for (int count = 0; count < 3; ++count) alarms.Take({"open", "/etc/shadow", "cat"});
  EXPECT_FALSE(outcome.IsDecided());
  alarms.Take({"exec", "/usr/bin/rm", "sh"});
  EXPECT_EQ(outcome.summary().code, Code::kAlarm);
  EXPECT_EQ(std::pair(outcome.summary().alarms, outcome.summary().alarm_repeats), std::pair(2UL, 2UL));
  alarms.WriteRepeats();
  recorder.WriteExit(outcome.summary());

  const std::string record = ReadAgain(*file, "the record");
  const RecordEnd end = FindRecordEnd(record + "{\"cut off");
  EXPECT_EQ(std::tie(end.takes_seal, end.has_exit, end.bytes, end.chain.length),
            std::tuple(true, true, record.size(), 5));
  EXPECT_FALSE(FindRecordEnd(record + "{}\n").takes_seal);
}

TEST(Grants, ADenialWinsAndAnExpiredGrantIsTakenOut) {
  Grants grants;
  const Policy policy{.deny = {{"bad.example.org"}}};
  EXPECT_THAT(ErrorOf([&] { grants.Add({.allow = {{"bad.example.org"}}}, policy); }), HasSubstr("denies"));
  EXPECT_THAT(ErrorOf([&] { grants.Add({.dollars = 1}, policy); }), HasSubstr("no --budget"));
  grants.Add({.allow = {{"a.example.org"}}, .until_ms = 1}, policy);
  grants.Add({.allow = {{"b.example.org"}}}, policy);
  EXPECT_THAT(grants.TakeExpired(), testing::ElementsAre(testing::Field(&Grant::revoked, true)));
  EXPECT_THAT(grants.Describe(), testing::ElementsAre("b.example.org:80,443"));
}

TEST(Tally, TheSummaryStaysSmall) {
  RunEnded summary;
  for (int count = 0; count < 1000; ++count) Tally(Refusal{"dns", std::to_string(count)}, summary);
  EXPECT_EQ(std::pair(summary.refusals.size(), summary.refusals.back().count), std::pair(51UL, 950UL));
}

}  // namespace

}  // namespace cordon::launcher
