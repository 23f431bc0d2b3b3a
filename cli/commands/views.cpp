#include "cli/commands/views.h"

#include <pwd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands/audit.h"
#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/image/cache.h"
#include "client/policy/text.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string UserName(uid_t uid) {
  const passwd* user = getpwuid(uid);
  return user ? user->pw_name : std::to_string(uid);
}

std::string Age(int64_t started_ms) {
  return FormatDuration(std::max<int64_t>(NowMs() - started_ms, 0) / 1000 * 1000);
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::vector<RunStatus> LiveRuns(const Instance& instance, bool with_status) {
  if (IsAllDown(instance)) return {};
  return ConnectToLauncher(instance, StartDaemons::kNever).Ask<RunList>(ListRequest{with_status}).runs;
}

json::object InfoAsJson(const RunInfo& run) {
  return {{"id", run.id},
          {"name", run.name},
          {"user", UserName(run.owner)},
          {"started", FormatTime(run.started_ms)},
          {"address", run.address},
          {"command", json::array(run.command.begin(), run.command.end())}};
}

json::object StatusAsJson(const RunStatus& run) {
  json::object fields = InfoAsJson(run.info);
  fields.insert({{"state", run.parked ? "parked" : "live"},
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

json::object StoredAsJson(const StoredRun& run, const std::vector<RunStatus>& live) {
  const bool is_live =
      std::ranges::any_of(live, [&](const RunStatus& status) { return status.info.id == run.id; });
  return {{"id", run.id},
          {"name", run.name},
          {"user", UserName(run.owner)},
          {"started", FormatTime(run.started_ms)},
          {"state", is_live ? "live" : "ended"},
          {"has_changes", run.has_changes && !is_live}};
}

void ListStoredRuns(const Instance& instance, bool json) {
  const auto stored = ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<StoredRuns>(StoredQuery{}).runs;
  const auto live = LiveRuns(instance, false);
  json::array list;
  Rows rows = {{"ID", "NAME", "USER", "STARTED", "STATE"}};
  for (const StoredRun& run : stored) {
    const json::value& fields = list.emplace_back(StoredAsJson(run, live));
    rows.push_back({run.id, OrDash(run.name), UserName(run.owner), FormatTime(run.started_ms),
                    std::string(TextOf(Field(fields, "state"))) +
                        (Field(fields, "has_changes") == true ? ", with changes" : "")});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
}

// `last_cpu` is each run's use at the last look, `elapsed_us` ago.
Rows TopRows(const std::vector<RunStatus>& runs, std::map<std::string, uint64_t>& last_cpu,
             int64_t elapsed_us) {
  Rows rows = {{"ID", "NAME", "AGE", "CPU", "MEMORY", "SENT", "RECEIVED", "SPENT", "REFUSED", "LATEST"}};
  for (const RunStatus& run : runs) {
    const auto [last, is_new] = last_cpu.try_emplace(run.info.id, 0);
    const int64_t span = is_new ? (NowMs() - run.info.started_ms) * 1000 : elapsed_us;
    const uint64_t used = run.cpu_us - std::min(std::exchange(last->second, run.cpu_us), run.cpu_us);
    rows.push_back(
        {run.info.id, OrDash(run.info.name), Age(run.info.started_ms),
         run.parked ? "parked" : fmt::format("{}%", 100 * used / std::max<int64_t>(span, 1'000'000)),
         FormatSize(run.memory), FormatSize(run.sent), FormatSize(run.received),
         FormatDollars(run.spend.usd) + (run.budget ? " of " + FormatDollars(*run.budget) : ""),
         std::to_string(run.refused),
         run.asking.empty() ? OrDash(run.last_refusal) : "ASKS FOR " + run.asking});
  }
  return rows;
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

}  // namespace

void ListRuns(const Instance& instance, bool all, bool json) {
  if (all) {
    ListStoredRuns(instance, json);
    return;
  }
  json::array list;
  Rows rows = {{"ID", "NAME", "USER", "AGE", "ADDRESS", "COMMAND"}};
  for (const RunStatus& status : LiveRuns(instance, false)) {
    const RunInfo& run = status.info;
    const std::string command = ShellWords(run.command);
    list.push_back(InfoAsJson(run));
    rows.push_back({run.id, OrDash(run.name), UserName(run.owner), Age(run.started_ms), run.address,
                    command.size() > 60 ? command.substr(0, 59) + "…" : command});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
}

void InspectRun(const Instance& instance, const std::string& run, bool json) {
  const StoredRun stored =
      ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<StoredRuns>(StoredQuery{run}).runs.at(0);
  const auto live = LiveRuns(instance, true);
  const auto status = std::ranges::find(live, stored.id, [](const RunStatus& one) { return one.info.id; });
  json::object fields = status == live.end() ? StoredAsJson(stored, live) : StatusAsJson(*status);
  json::value policy;
  for (const json::value& line : ReadRecord(instance, stored.id)) {
    const std::string_view kind = TextOf(Field(line, "kind"));
    if (kind == "start") policy = Field(line, "policy");
    if (kind == "crash") fields["state"] = "crashed";
    if (kind == "start" || kind == "exit") fields.insert(line.as_object().begin(), line.as_object().end());
  }
  for (const char* key : {"seq", "time_ms", "kind", "hash", "version", "owner", "policy"}) fields.erase(key);
  if (json) {
    fields["policy"] = policy;
    Print(JsonLine(fields));
    return;
  }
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
  Print("\n# Its policy, without the text of variables and patterns.\n" + PolicyToml(PolicyFrom(policy)));
}

void PrintImages(bool json) {
  json::array list;
  Rows rows = {{"DIGEST", "UNPACKED", "FROM"}};
  for (const auto& [digest, unpacked_ms, references] : ListImages(OwnEnvironment())) {
    list.push_back({{"digest", "sha256:" + digest},
                    {"unpacked", FormatTime(unpacked_ms)},
                    {"from", json::array(references.begin(), references.end())}});
    rows.push_back({digest.substr(0, 12), FormatTime(unpacked_ms), OrDash(Join(references, ", "))});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
}

void ShowTop(const Instance& instance, bool json) {
  std::map<std::string, uint64_t> last_cpu;
  if (json || isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
    const auto runs = LiveRuns(instance, true);
    json::array list;
    for (const RunStatus& run : runs) list.push_back(StatusAsJson(run));
    json ? Print(JsonLine(list)) : PrintTable(TopRows(runs, last_cpu, 0));
    return;
  }
  const Fd signals = CatchSignals({SIGTERM, SIGINT, SIGHUP});
  const FullScreen screen;
  for (auto last = Clock::now();;) {
    Rows rows = TopRows(LiveRuns(instance, true), last_cpu,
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

}  // namespace cordon::cli
