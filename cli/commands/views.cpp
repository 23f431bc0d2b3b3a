// The commands that show runs.

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/authoring/text.h"
#include "client/host/users.h"
#include "client/runs/live_runs.h"
#include "client/runs/records.h"
#include "client/runs/stored_runs.h"
#include "common/base/codec.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

const std::string& UserName(uid_t uid) {
  static std::map<uid_t, std::string> names;
  const auto [known, is_new] = names.try_emplace(uid, std::to_string(uid));
  if (const auto user = is_new ? client::FindUser(uid) : std::nullopt) known->second = user->name;
  return known->second;
}

std::string Age(int64_t started_ms) {
  return FormatDuration(std::max<int64_t>(NowMs() - started_ms, 0) / 1000 * 1000);
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::vector<client::RunView> LiveRuns(bool with_status, const std::string& only = {}) {
  return client::ResultOf(client::ListLiveRuns(OwnInstance(), with_status, only));
}

json::object InfoAsJson(const LiveRun& run) {
  return {{"id", run.id},
          {"name", run.name},
          {"user", UserName(run.owner)},
          {"started", FormatTime(run.started_ms)},
          {"address", run.address},
          {"command", json::array(run.command.begin(), run.command.end())}};
}

json::object StatusAsJson(const client::RunView& view) {
  const RunStatus run = view.status.value_or(RunStatus());
  json::object fields = InfoAsJson(view.run);
  fields.insert({{"state", run.parked ? "parked" : "live"},
                 {"answered", view.status.has_value()},
                 {"cpu_seconds", static_cast<double>(run.cpu_us) / 1e6},
                 {"memory_bytes", run.memory},
                 {"sent_bytes", run.sent},
                 {"received_bytes", run.received},
                 {"calls", run.spend.calls},
                 {"tokens", run.spend.usage.Tokens()},
                 {"usd", run.spend.usd},
                 {"budget", run.budget ? json::value(*run.budget) : json::value()},
                 {"refused", run.refused},
                 {"last_refusal", run.last_refusal},
                 {"asking", run.asking}});
  fields["grants"] = json::array(run.grants.begin(), run.grants.end());
  return fields;
}

const char* StateOf(const StoredRun& run) {
  if (run.is_live) return "live";
  return run.work.is_paused ? "paused" : "ended";
}

json::object StoredAsJson(const StoredRun& run) {
  return {{"id", run.id},
          {"name", run.name},
          {"user", UserName(run.owner)},
          {"started", FormatTime(run.started_ms)},
          {"state", StateOf(run)},
          {"has_changes", run.has_changes && !run.is_live},
          {"applied", run.work.IsApplied()},
          {"workspace", run.work.project}};
}

const char* ChangesState(const StoredRun& run) {
  if (run.work.IsApplied()) return ", applied or resumed";
  if (!run.has_changes) return "";
  return run.work.applied ? ", partly applied" : ", with changes";
}

void PrintStoredRuns(bool json) {
  json::array list;
  Rows rows = {{"ID", "NAME", "USER", "STARTED", "STATE"}};
  for (const StoredRun& run : client::ResultOf(client::ListStoredRuns(OwnInstance()))) {
    const json::value& fields = list.emplace_back(StoredAsJson(run));
    rows.push_back({run.id, OrDash(run.name), UserName(run.owner), FormatTime(run.started_ms),
                    std::string(TextOf(Field(fields, "state"))) + ChangesState(run)});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
}

void PrintLiveRuns(bool json) {
  json::array list;
  Rows rows = {{"ID", "NAME", "USER", "AGE", "ADDRESS", "COMMAND"}};
  for (const auto& [run, status] : LiveRuns(false)) {
    const std::string command = ShellWords(run.command);
    list.push_back(InfoAsJson(run));
    rows.push_back({run.id, OrDash(run.name), UserName(run.owner), Age(run.started_ms), run.address,
                    command.size() > 60 ? command.substr(0, 59) + "…" : command});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
}

json::object StateAsJson(const StoredRun& run) {
  try {
    if (run.is_live) return StatusAsJson(LiveRuns(true, run.id).at(0));
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;  // Otherwise it has only just ended.
  }
  return StoredAsJson(run);
}

// `last_cpu` is each run's use at the last look, `elapsed_us` ago.
Rows TopRows(const std::vector<client::RunView>& runs, std::map<std::string, uint64_t>& last_cpu,
             int64_t elapsed_us) {
  Rows rows = {{"ID", "NAME", "AGE", "CPU", "MEMORY", "SENT", "RECEIVED", "SPENT", "REFUSED", "LATEST"}};
  for (const auto& [info, status] : runs) {
    if (!status) {
      rows.push_back(
          {info.id, OrDash(info.name), Age(info.started_ms), "-", "-", "-", "-", "-", "-", "no answer"});
      continue;
    }
    const RunStatus& run = *status;
    const auto [last, is_new] = last_cpu.try_emplace(info.id, 0);
    const int64_t span = is_new ? (NowMs() - info.started_ms) * 1000 : elapsed_us;
    const uint64_t used = run.cpu_us - std::min(std::exchange(last->second, run.cpu_us), run.cpu_us);
    rows.push_back(
        {info.id, OrDash(info.name), Age(info.started_ms),
         run.parked ? "parked" : fmt::format("{}%", 100 * used / std::max<int64_t>(span, 1'000'000)),
         FormatSize(run.memory), FormatSize(run.sent), FormatSize(run.received),
         FormatDollars(run.spend.usd) + (run.budget ? " of " + FormatDollars(*run.budget) : ""),
         std::to_string(run.refused),
         run.asking.empty() ? OrDash(run.last_refusal) : "ASKS FOR " + run.asking});
  }
  return rows;
}

void PrintFields(const json::object& fields) {
  std::map<std::string, std::string> shown;
  for (const auto& field : fields) {
    const std::string value(field.value().is_string() ? std::string(TextOf(field.value()))
                                                      : std::string(Trim(JsonLine(field.value()))));
    if (!value.empty() && value != "[]" && value != "{}" && value != "null" && field.key() != "refusals")
      shown[field.key()] = value;
  }
  Rows rows;
  for (const auto& [key, value] : shown) rows.push_back({key, value});
  PrintTable(rows);
}

// The alternate screen, with keys read one at a time.
class FullScreen : Immovable {
 public:
  FullScreen() {
    tcgetattr(STDIN_FILENO, &saved_);
    termios keys = saved_;
    keys.c_lflag &= ~(ICANON | ECHO | ISIG);
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    Print("\033[?1049h\033[?25l\033[?7l");
  }
  ~FullScreen() {
    BestEffort([] { Print("\033[?7h\033[?25h\033[?1049l"); });
    tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
  }

 private:
  termios saved_{};
};

void WatchRuns() {
  std::map<std::string, uint64_t> last_cpu;
  const Fd signals = CatchSignals({SIGTERM, SIGINT, SIGHUP});
  const FullScreen screen;
  for (auto last = Clock::now();;) {
    Rows rows = TopRows(LiveRuns(true), last_cpu,
                        (Clock::now() - std::exchange(last, Clock::now())) / std::chrono::microseconds(1));
    winsize size{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    Print(fmt::format("\033[H\033[2J{}; q quits\n", Count(rows.size() - 1, "live run")));
    rows.resize(std::min<size_t>(rows.size(), std::max<int>(size.ws_row, 4) - 2));
    PrintTable(rows);
    const auto ready =
        AwaitReadable(std::array{*signals, STDIN_FILENO}, Clock::now() + std::chrono::seconds(1));
    if (char key = 0;
        ready == *signals || (ready && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == '\x03')))
      return;
  }
}

}  // namespace

int PsCommand(Arguments& arguments) {
  bool json = false;
  bool all = false;
  arguments.Json(json);
  arguments.Flag("-a,--all", all, "Those that have ended too");
  arguments.Parse();
  all ? PrintStoredRuns(json) : PrintLiveRuns(json);
  return 0;
}

int InspectCommand(Arguments& arguments) {
  std::string run;
  bool json = false;
  arguments.Required("RUN", run);
  arguments.Json(json);
  arguments.Parse();

  const StoredRun stored = client::ResultOf(client::FindStoredRun(OwnInstance(), run));
  json::object fields = StateAsJson(stored);
  json::value policy;
  for (const json::value& line : client::ResultOf(client::ReadRecord(OwnInstance(), stored.id))) {
    const std::string_view kind = TextOf(Field(line, "kind"));
    if (kind == "start") policy = Field(line, "policy");
    if (kind == "crash") fields["state"] = "crashed";
    if (kind == "start" || kind == "exit") fields.insert(line.as_object().begin(), line.as_object().end());
  }
  for (const char* key : {"seq", "time_ms", "kind", "hash", "version", "owner", "policy"}) fields.erase(key);
  if (json) {
    fields["policy"] = policy;
    Print(JsonLine(fields));
    return 0;
  }
  PrintFields(fields);
  Print("\n# Its policy, without the text of variables and patterns.\n" +
        client::PolicyToml(Decode<Policy>(policy)));
  return 0;
}

int TopCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();
  if (!json && isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) {
    WatchRuns();
    return 0;
  }
  const auto runs = LiveRuns(true);
  json::array list;
  for (const client::RunView& run : runs) list.push_back(StatusAsJson(run));
  std::map<std::string, uint64_t> last_cpu;
  json ? Print(JsonLine(list)) : PrintTable(TopRows(runs, last_cpu, 0));
  return 0;
}

}  // namespace cordon::cli
