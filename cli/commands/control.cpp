#include "cli/commands/runs.h"

#include <pwd.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands/audit.h"
#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/policy/host_rules.h"
#include "client/session/log.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "common/stored/record.h"

namespace cordon::cli {
namespace {

int ParseSignal(std::string_view text) {
  const std::string_view name = EqualsIgnoringCase(text.substr(0, 3), "SIG") ? text.substr(3) : text;
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* known = sigabbrev_np(signal);
    if (name == std::to_string(signal) || (known && EqualsIgnoringCase(name, known))) return signal;
  }
  Fail("there is no signal \"{}\"; give a name such as TERM, or its number", text);
}

// One that fails does not spare the rest.
void ForEachRun(const std::vector<std::string>& runs, const std::function<void(const std::string&)>& act) {
  std::vector<std::string> failures;
  for (const auto& run : runs) {
    try {
      act(run);
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (!failures.empty()) throw Error(Join(failures, "; "));
}

void ReplayLog(int file, bool follow) {
  ReadLines(file, follow, [](std::string_view line) {
    if (line.size() < 2 || line[1] != ' ' || line.contains('\0')) {
      Say("earlier output is no longer kept");
    } else {
      WriteAll(line[0] == '2' ? STDERR_FILENO : STDOUT_FILENO, FromBase64(line.substr(2)), "the log");
    }
  });
}

}  // namespace

void KillRuns(const Instance& instance, const std::vector<std::string>& runs, std::string_view signal) {
  const int number = ParseSignal(signal);
  ForEachRun(runs, [&](const std::string& run) {
    ConnectToLauncher(instance, StartDaemons::kNever).Ask<Ok>(KillRequest{run, number});
  });
}

int WaitForRun(const Instance& instance, const std::string& run, bool json) {
  // Both are locked until their writers have finished.
  const Fd record = OpenStoredFile(instance, run, OpenStored::Part::kRecord);
  const Fd log = OpenStoredFile(instance, run, OpenStored::Part::kLog);
  for (const int file : {*record, *log}) {
    if (file >= 0) Check(TEMP_FAILURE_RETRY(flock(file, LOCK_SH)), "wait for the run");
  }
  for (json::value& line : ParseRecord(ReadAll(*record, "the record"))) {
    if (TextOf(Field(line, "kind")) != "exit") continue;
    for (const char* key : {"seq", "time_ms", "kind", "hash"}) line.as_object().erase(key);
    if (json) Print(JsonLine(line));
    return static_cast<int>(CountOf(Field(line, "status")).value_or(kCordonFailed));
  }
  Fail("the run was cut off by a crash");
}

void PrintLog(const Instance& instance, const std::string& run, bool follow) {
  const Fd log = OpenStoredFile(instance, run, OpenStored::Part::kLog);
  if (!log) Fail("only a run with --detach has a log; this one's output went to its caller");
  ReplayLog(*log, follow);
}

void RemoveRuns(const Instance& instance, const std::vector<std::string>& runs) {
  ForEachRun(runs, [&](const std::string& run) {
    ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<Ok>(RemoveStored{run});
  });
}

void PruneRuns(const Instance& instance, const std::string& age) {
  if (age != "0" && !age.empty() && std::isdigit(age.back()) != 0)
    Fail("--older-than {0} has no unit; write {0}d or {0}h", age);
  const int64_t before = NowMs() - static_cast<int64_t>(ParseDuration(age));
  std::vector<std::string> ids;
  uint64_t with_changes = 0;
  for (const StoredRun& run :
       ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<StoredRuns>(StoredQuery{}).runs) {
    if (run.owner != geteuid() || run.started_ms > before ||
        IsLocked(*OpenStoredFile(instance, run.id, OpenStored::Part::kRecord)))
      continue;
    ids.push_back(run.id);
    with_changes += run.has_changes ? 1 : 0;
  }
  RemoveRuns(instance, ids);
  Say(fmt::format("removed {} older than {}, {} with kept changes; --older-than sets the age",
                  Count(ids.size(), "run"), age, with_changes));
}

void GrantOrRevoke(const Instance& instance, const GrantOptions& options, bool revoke) {
  Grant grant{.run = options.run, .push = options.push, .once = options.once, .revoked = revoke};
  for (const auto& host : options.allow) SetHost(grant.allow.emplace_back(), host);
  for (const auto& host : options.allow_private)
    SetHost(grant.allow.emplace_back(AllowRule{.is_private = true}), host);
  Validate(GitPolicy{.url = "https://any", .push = grant.push});
  if (!options.budget.empty()) grant.dollars = ParseDollars(options.budget);
  if (!options.duration.empty())
    grant.until_ms = NowMs() + static_cast<int64_t>(ParseDuration(options.duration));
  if (!revoke && grant.allow.empty() && grant.push.empty() && grant.dollars == 0)
    Fail("say what to grant: --allow HOST, --push GLOB or --budget USD");
  if (grant.once && grant.dollars > 0) Fail("--once is for a host or a push; a budget is used up by itself");
  const std::string done = ConnectToLauncher(instance, StartDaemons::kNever).Ask<Document>(grant).text;
  Say(fmt::format("{} {}", revoke ? "revoked" : "granted",
                  done.empty() ? "nothing, as it has no grants" : done));
  const auto is_address = [](const AllowRule& rule) { return Address::Parse(rule.host).has_value(); };
  if (revoke || std::ranges::none_of(grant.allow, is_address)) return;
  Say("a granted address is reached only with $CORDON_GATEWAY as the proxy; any other way needs a new run "
      "with --direct");
}

}  // namespace cordon::cli
