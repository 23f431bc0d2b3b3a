#include "cli/runs.h"

#include <pwd.h>

#include <csignal>

#include "cli/daemons.h"
#include "cli/json_output.h"
#include "cli/output.h"
#include "common/text.h"

namespace cordon::cli {
namespace {

std::string UserName(uid_t uid) {
  const passwd* user = getpwuid(uid);
  return user ? user->pw_name : std::to_string(uid);
}

int ParseSignal(std::string_view text) {
  const std::string_view name = EqualsIgnoringCase(text.substr(0, 3), "SIG") ? text.substr(3) : text;
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* known = sigabbrev_np(signal);
    if (name == std::to_string(signal) || (known && EqualsIgnoringCase(name, known))) return signal;
  }
  Fail("there is no signal \"{}\"; give a name such as TERM, or its number", text);
}

void PrintAsJson(const std::vector<RunInfo>& runs) {
  boost::json::array list;
  for (const RunInfo& run : runs) {
    list.push_back({{"id", run.id},
                    {"name", run.name},
                    {"user", UserName(run.owner)},
                    {"started", FormatTime(run.started_ms)},
                    {"address", run.address},
                    {"command", boost::json::array(run.command.begin(), run.command.end())}});
  }
  Print(JsonLine(list));
}

void PrintAsTable(const std::vector<RunInfo>& runs) {
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  std::vector<std::vector<std::string>> rows = {{"ID", "NAME", "USER", "AGE", "ADDRESS", "COMMAND"}};
  for (const RunInfo& run : runs) {
    const std::string command = ShellWords(run.command);
    rows.push_back({run.id, run.name.empty() ? "-" : run.name, UserName(run.owner),
                    FormatDuration(std::max<int64_t>(now - run.started_ms, 0) / 1000 * 1000), run.address,
                    command.size() > 60 ? command.substr(0, 59) + "…" : command});
  }
  PrintTable(rows);
}

}  // namespace

void ListRuns(const Instance& instance, bool json) {
  RunList list;
  if (!IsLauncherDown(instance))
    list = ConnectToLauncher(instance, StartDaemons::kNever).Ask<RunList>(ListRequest{});
  (json ? PrintAsJson : PrintAsTable)(list.runs);
}

void KillRuns(const Instance& instance, const std::vector<std::string>& runs, std::string_view signal) {
  const int number = ParseSignal(signal);
  std::vector<std::string> failures;
  for (const auto& run : runs) {
    try {
      ConnectToLauncher(instance, StartDaemons::kNever).Ask<Ok>(KillRequest{run, number});
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (!failures.empty()) throw Error(Join(failures, "; "));
}

}  // namespace cordon::cli
