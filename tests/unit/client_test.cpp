#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include <gmock/gmock.h>

#include "cli/reports/summary.h"
#include "client/host/advice.h"
#include "client/host/async_io.h"
#include "client/host/tools.h"
#include "client/workspace/secret_files.h"

namespace cordon::client {
namespace {

using testing::ElementsAre;

TEST(Advice, FollowsTheCodeAndTheFactsAndIsAddedOnce) {
  const std::vector<std::pair<Failure, std::string>> rows = {
      {{Code::kCeilingReached, "x", {{"ceiling", "runs"}, {"config", "/c"}}},
       "x; end one, or the administrator sets ceilings.runs in /c"},
      {{Code::kNameInUse, "x", {{"name", "job"}}}, "x; choose another name, or end it: cordon kill job"},
      {{Code::kNotFound, "x", {{"scope", "stored"}}}, "x; `cordon ps --all` lists them"},
      {{Code::kNotFound, "x"}, "x"},
      {{Code::kRunIsLive, "x", {{"run", "a1"}, {"wanted", "remove"}}}, "x; end it first: cordon kill a1"},
      {{Code::kInvalidInput, "the memory limit"}, "the memory limit"},
  };
  for (const auto& [failure, message] : rows) {
    EXPECT_EQ(Advised(failure).message, message);
    EXPECT_EQ(Advised(Advised(failure)).message, message);
  }
}

TEST(Summary, GoesByTheCodeAndNotTheWords) {
  const auto lines = [](const RunEnded& ended) { return cli::SummaryLines(ended, {}, false); };
  EXPECT_THAT(lines({.ending = Ending::kKilled, .code = Code::kAlarm, .cause = "an alarm: open /a limit"}),
              ElementsAre("the run was ended by an alarm: open /a limit"));
  EXPECT_THAT(
      lines({.ending = Ending::kKilled, .code = Code::kMemoryLimit, .cause = "x", .out_of_memory = true}),
      ElementsAre("ran out of memory at 4GiB; raise it with --memory"));
  EXPECT_THAT(
      lines({.ending = Ending::kExited, .out_of_disk = true, .disk_under_ceiling = kMiB}),
      ElementsAre(testing::AllOf(testing::HasSubstr("1MiB"), testing::Not(testing::HasSubstr("--disk")))));
  EXPECT_THAT(lines({.ending = Ending::kExited, .alarms = 1, .alarm_repeats = 2}),
              ElementsAre("1 alarm, and 2 repeats: cordon audit last"));
}

TEST(CallersTools, GetTheCallersVariablesAndFolderAndNoneOfTheProcess) {
  const Environment caller{.variables = {{"PATH", "/usr/bin:/bin"}, {"WHO", "me"}}, .folder = "/usr"};
  EXPECT_EQ(RunAsCaller(caller, "env", {}, {}), "PATH=/usr/bin:/bin\nWHO=me\n");
  EXPECT_EQ(RunAsCaller(caller, "pwd", {}, {}), "/usr\n");
  const Fd inheritable(open("/dev/null", O_RDONLY));
  EXPECT_EQ(RunAsCaller(caller, "sh", {"-c", "ls /proc/$$/fd; true"}, {}), "0\n1\n2\n");
}

TEST(CallersTools, AreEndedAtTheirTimeLimit) {
  try {
    RunAsCaller({.variables = {{"PATH", "/usr/bin:/bin"}}}, "sleep", {"60"},
                {.time_limit = std::chrono::seconds(0)});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::kToolFailed);
    EXPECT_TRUE(error.facts().contains("time_limit"));
  }
}

TEST(Sinks, LeaveTheLoopFreeAndTheDescriptorBlocking) {
  const Pipe pipe = MakePipe();
  const Sink sink = SinkTo(*pipe.write);
  const std::string sent(kMiB, 'x');
  size_t received = 0;
  const auto drain = [&]() -> Task<> {
    for (std::string buffer(kMiB, '\0'); received < sent.size();) {
      co_await WhenReadable(*pipe.read);
      received += Check(read(*pipe.read, buffer.data(), buffer.size()), "read");
    }
  };
  RunToEnd(Both(sink(sent), drain()));
  EXPECT_EQ(received, sent.size());
  EXPECT_EQ((fcntl(*pipe.write, F_GETFL) | fcntl(*pipe.read, F_GETFL)) & O_NONBLOCK, 0);
}

TEST(OffLoop, ThrowsWhatTheWorkThrowsAndTakesNoSignals) {
  EXPECT_THROW(RunToEnd(RunOffLoop([] { Fail("no"); })), Error);
  const auto is_blocked = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    return sigismember(&blocked, SIGINT) == 1;
  };
  EXPECT_TRUE(ResultOf(OffLoop(is_blocked)));
  EXPECT_FALSE(is_blocked());
}

TEST(SecretFiles, AreKnownByTheEndsOfTheirPathsInAnyCaseAndAsBackups) {
  for (const char* name : {".envrc", ".NETRC", ".pgpass~", "#.env#", "a.tfstate.backup"})
    EXPECT_TRUE(IsSecretFile(-1, "/w", {name, S_IFREG})) << name;
  EXPECT_TRUE(IsSecretFile(-1, "/w", {".ssh", S_IFDIR}));
  EXPECT_TRUE(IsSecretFile(-1, "/w/.kube", {"config", S_IFREG}));
  EXPECT_FALSE(IsSecretFile(-1, "/w/my.kube", {"config", S_IFREG}));
  EXPECT_FALSE(IsSecretFile(-1, "/w", {".env.example", S_IFREG}) ||
               IsSecretFile(-1, "/w", {".env", S_IFDIR}));
}

TEST(Workspace, IsAtItsOwnPathUnlessTheSandboxOrAMountNeedsThat) {
  for (const char* path : {"/home/a/p", "/tmp/p", "/usr/src/app", "/srv"})
    EXPECT_EQ(GuestWorkspace({.workspace = {path}}), path);
  for (const char* path : {"", "/", "/home", "/tmp", "/usr", "/etc/nginx", "/work/p", "/a/../etc"})
    EXPECT_EQ(GuestWorkspace({.workspace = {path}}), "/work") << path;
  EXPECT_EQ(GuestWorkspace({.workspace = {"/a/p"}, .mounts = {{"/a", "/a"}}}), "/a/p");
  EXPECT_EQ(GuestWorkspace({.workspace = {"/a/p"}, .mounts = {{"/b", "/a"}}}), "/work");
}

}  // namespace
}  // namespace cordon::client
