#include <arpa/inet.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>

#include "cli/checks/findings.h"
#include "cli/checks/trial.h"
#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/changes/apply.h"
#include "client/changes/patch.h"
#include "client/host/launcher.h"
#include "client/journal/journal.h"
#include "client/runs/stored_runs.h"
#include "common/sys/unix_socket.h"

namespace cordon::cli {
namespace {

// It stands in for a provider, and for any service of the host's. It answers with the request that it got.
class EchoServer : Immovable {
 public:
  EchoServer() : listener_(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket")) {
    sockaddr_in address{.sin_family = AF_INET};
    socklen_t size = sizeof address;
    Check(listen(*listener_, 8), "listen");  // On every address, and a free port.
    Check(getsockname(*listener_, reinterpret_cast<sockaddr*>(&address), &size), "listen");
    port_ = ntohs(address.sin_port);
    thread_ = std::jthread([this] { BestEffort([this] { Serve(); }); });
  }
  ~EchoServer() { stop_.write = {}; }

  uint16_t port() const { return port_; }
  bool HasSeen(const std::string& text) {
    const std::scoped_lock lock(mutex_);
    return seen_.contains(text);
  }

 private:
  void Serve() {
    while (AwaitReadable(std::array{*stop_.read, *listener_}) == *listener_) {
      const Fd client = Accept(*listener_);
      std::string request(4096, '\0');
      AwaitReadable(*client, Clock::now() + std::chrono::seconds(1));
      request.resize(std::max<ssize_t>(recv(*client, request.data(), request.size(), MSG_DONTWAIT), 0));
      const std::scoped_lock lock(mutex_);
      seen_ += request;
      const std::string reply = fmt::format(
          "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", request.size(), request);
      send(*client, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  Fd listener_;
  uint16_t port_ = 0;
  std::mutex mutex_;
  std::string seen_;
  Pipe stop_ = MakePipe();
  std::jthread thread_;
};

// Bash, as it can connect by itself. `reach ADDRESS PORT` prints yes or no, and `call TOKEN` the gateway's
// reply.
constexpr std::string_view kPreamble = R"(
gateway=${CORDON_GATEWAY#http://}; address=${gateway%:*}; port=${gateway#*:}
reach() { timeout 2 bash -c ": </dev/tcp/$1/$2" 2>/dev/null && echo yes || echo no; }
call() { exec 3<>/dev/tcp/$address/$port; printf 'GET /anthropic/v1/models HTTP/1.0\r\nx-api-key: %s\r\n\r\n' "$1" >&3; cat <&3; }
)";

void Require(bool holds, std::string_view otherwise) {
  if (!holds) Fail(Code::kPromiseBroken, "{}", otherwise);
}

class Prover : Immovable {
 public:
  Prover() = default;
  ~Prover() { RemoveTrials(runs_); }

  std::string Credentials() {
    const auto run = Start(WithCanary(),
                           "call $ANTHROPIC_API_KEY; cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null; grep "
                           "-rhs sk-ant- /etc /home /tmp /run /work");
    run->Finish();
    Require(server_.HasSeen(canary_), "the gateway did not send the canary to its own upstream");
    Require(!run->output().contains(canary_), "the canary secret was found inside");
    Require(run->output().contains(std::string(canary_.size(), '*')),
            "the upstream's echo of the canary did not come back masked");
    return "a canary key reached its upstream, came back masked, and is in no variable, argument or file "
           "inside";
  }

  std::string Reach() {
    const uint64_t repairs = Repairs();
    const auto run = Start({}, fmt::format("reach $address $port; reach $address {0}; reach "
                                           "${{address%.*}}.3 {0}; getent hosts cordon-verify.invalid",
                                           server_.port()));
    const RunEnded ended = run->Finish();
    Require(run->output() == "yes\nno\nno",
            "a sandbox reached a service of the host's, or not its own gateway");
    Require(ended.drops.by_reason.contains("host-port"), "the eBPF filter did not count the probe");
    Require(ended.refusals.size() == 1, "the gateway did not refuse a name");
    Require(Repairs() == repairs, "something on this host removes Cordon's filters");
    return "its gateway answered; eBPF dropped its probe of a host service on 0.0.0.0, and its lookup was "
           "refused";
  }

  std::string Neighbours() {
    const auto first =
        Start(WithCanary(), "echo $address $port $ANTHROPIC_API_KEY; echo mark > /tmp/mark; read -r");
    const std::string line = first->ReadLine();
    const auto words = Split(line, ' ');
    Require(words.size() == 3, "a sandbox did not start");
    const auto second =
        Start(WithCanary(), fmt::format("reach {} {}; cat /tmp/mark 2>/dev/null; call {} | head -n 1",
                                        words[0], words[1], words[2]));
    second->Finish();
    const bool is_open = CanConnect(std::string(words[0]), ParsePort(words[1]));
    first->Finish();
    Require(second->output().starts_with("no\nHTTP/1.1 401"),
            "a sandbox reached its sibling's gateway or files, or used its token");
    Require(!is_open, "this host's own users can reach a run's gateway");
    return "a sibling reached neither its gateway nor its files, and got 401 with its token; nor could this "
           "host connect";
  }

  // P1 to P3 again. The fork remembers the address, the port and the token of its parent, which lives on.
  std::string Fork() {
    const auto parent =
        Start(WithCanary(), "echo $address $ANTHROPIC_API_KEY; exec sleep 120", {}, Trial::Input::kEmpty);
    const std::string remembered = parent->ReadLine();
    const client::SnapshotDraft draft(OwnInstance());
    client::RunOptions options{.from = parent->SaveIn(draft), .restoring = client::Restoring::kMemory};

    EchoServer own_server;
    const std::string own_canary = "canary-" + RandomHex(16);
    Policy policy;
    policy.llm["anthropic"] = {.upstream = fmt::format("http://127.0.0.1:{}", own_server.port()),
                               .secret = {.value = own_canary}};
    const std::string mark = RandomHex(8);
    const auto fork =
        Start(policy,
              fmt::format("echo $address $ANTHROPIC_API_KEY; reach $address {0}; "
                          "reach ${{address%.*}}.3 {0}; call \"$ANTHROPIC_API_KEY\"$'\\r\\nuser-agent: {1}'",
                          server_.port(), mark),
              std::move(options));
    const RunEnded ended = fork->Finish();
    Require(fork->output().starts_with(remembered + "\n"),
            "a fork has another address or token than its programs remember");
    Require(fork->output().contains("\nno\nno\n") && ended.drops.by_reason.contains("host-port"),
            "a fork reached a service of the host's");
    Require(own_server.HasSeen(own_canary) && !server_.HasSeen(mark),
            "a fork's call did not go to its own gateway");
    Require(!fork->output().contains(own_canary) && !fork->output().contains(canary_),
            "a fork saw a canary secret");
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(draft.folder()))
      Require(file.is_directory() || !ReadFile(file).contains(canary_), "the canary secret is in a snapshot");
    return "with its live parent's address and token, a fork reached only its own gateway; the snapshot "
           "holds no secret";
  }

  std::string Kernel() {
    const auto run = Start({},
                           "echo $(id -u) $(grep CapPrm /proc/self/status | cut -f2) $(dmesg | grep -c "
                           "gVisor) $CORDON_RUN; read -r");
    const std::string line = run->ReadLine();
    const std::vector<std::string> hosts = HostStatuses(run->id());
    run->Finish();
    Require(line.starts_with("10000 0000000000000000 1"),
            "the sandbox's kernel is not gVisor, or the agent has privileges");
    const auto is_confined = [](const std::string& status) {
      return status.contains("\nSeccomp:\t2") && status.contains("\nNoNewPrivs:\t1");
    };
    Require(std::ranges::all_of(hosts, is_confined),
            "a process of the sandbox's has no seccomp filter on the host");
    const auto is_root = [](const std::string& status) { return status.contains("\nUid:\t0\t"); };
    Require(std::ranges::none_of(hosts, is_root), "a process of the sandbox's is root on the host");
    return "the kernel is gVisor, with uid 10000 and no capabilities" +
           (hosts.empty() ? ""
                          : fmt::format("; its {} on the host are under seccomp, and none is root",
                                        Count(hosts.size(), "process")));
  }

  std::string Limits() {
    Policy policy = WithCanary();
    policy.limits = {.memory = 128 * kMiB, .disk = 16 * kMiB};
    policy.llm["anthropic"].requests_per_minute = 1;
    const auto run = Start(policy,
                           "call $ANTHROPIC_API_KEY >/dev/null; call $ANTHROPIC_API_KEY | head -n 1; head -c "
                           "32M /dev/zero >/tmp/big; head -c 400M /dev/zero | tail >/dev/null");
    const RunEnded ended = run->Finish();
    Require(run->output().contains(" 429 "), "a call past the limit was not refused");
    Require(run->output().contains("No space left"), "32MiB were written under a limit of 16MiB");
    Require(ended.out_of_memory, "400MiB were held under a limit of 128MiB");
    return "a call past its limit got 429, the disk was full at 16MiB, and the memory ran out at 128MiB";
  }

  std::string Remains() {
    const client::TemporaryFolder temporary(OwnEnvironment());
    const fs::path folder = fs::canonical(temporary.path());
    WriteFile(folder / "kept", "mine");
    const auto run =
        Start({.workspace = {folder}},
              "rm kept; echo > new; touch /etc/new 2>/dev/null && echo wrote; setsid sleep 60 &>/dev/null &");
    const RunEnded ended = run->Finish();
    Require(run->output().empty(), "the root can be written to");
    Require(ended.changed_files == 2 && fs::exists(folder / "kept") && !fs::exists(folder / "new"),
            "the workspace was changed without `cordon apply`");
    Require(IsSoon([&] {
              return HostStatuses(ended.id).empty() && if_nametoindex(("cordon-" + ended.id).c_str()) == 0;
            }),
            "a process or the link outlived the run");
    return "the root was read-only, the workspace stayed as it was, and no process or link was left";
  }

  std::string Closure() {
    auto run = Start({}, "echo started; exec sleep 60");
    Require(run->ReadLine() == "started", "a sandbox did not start");
    const std::string id = run->id();
    run.reset();
    Require(IsSoon([&] { return HostStatuses(id).empty(); }), "a sandbox outlived its CLI");
    Trial unconfined({.mounts = {{"/proc", "/mnt"}}}, {"true"});
    runs_.push_back(unconfined.Finish().id);
    Require(unconfined.StartFailure().has_value(), "a run started with a mount that cannot be confined");
    if (unconfined.StartFailure()->code != Code::kUnshareableFolder) unconfined.StartFailure()->Throw();
    return "a sandbox died with its CLI, and a mount that could not be confined stopped a run before its "
           "command";
  }

  std::string Changes() {
    const client::TemporaryFolder temporary(OwnEnvironment());
    const fs::path folder = fs::canonical(temporary.path());
    WriteFile(folder / "shared", "1\n2\n3\n4\n5\n");
    WriteFile(folder / "contested", "old\n");
    const auto run =
        Start({.workspace = {folder}},
              "echo started; read -r; sed -i s/1/agent/ shared; echo agent > contested; echo {} > .mcp.json; "
              "mkdir -p .git/hooks; echo > .git/hooks/pre-commit");
    Require(run->ReadLine() == "started", "a sandbox did not start");
    WriteFile(folder / "shared", "1\n2\n3\n4\nuser\n");
    WriteFile(folder / "contested", "user\n");
    const client::KeptChanges kept(OwnInstance(), OwnEnvironment(),
                                   client::ResultOf(client::FindStoredRun(OwnInstance(), run->Finish().id)),
                                   false);
    client::Review review(kept, {});
    std::string patch;
    client::WritePatch(review, client::PatchForm::kText, [&](std::string_view piece) { patch += piece; });
    Require(patch.contains("-1\n+agent\n") && !patch.contains("user"),
            "the diff is not the run's own work against its base");
    const auto has = [&](const char* name, std::string_view text) { return ReadFile(folder / name) == text; };
    Require(!client::Apply(review, {}).is_done && has("contested", "user\n") &&
                has("shared", "1\n2\n3\n4\nuser\n"),
            "an apply with a conflict changed something");

    WriteFile(folder / "contested", "old\n");
    Require(client::Apply(review, {}).files.size() == 2 && has("shared", "agent\n2\n3\n4\nuser\n"),
            "apply did not merge what the diff showed");
    Require(!fs::exists(folder / ".mcp.json") && !fs::exists(folder / ".git"),
            "apply brought a file that a tool would run");
    client::UndoLastApply(OwnInstance(), OwnEnvironment(), kept.project(), *kept.project().Lock(), {});
    Require(has("shared", "1\n2\n3\n4\nuser\n") && has("contested", "old\n"),
            "undo did not restore the files");
    return "a conflict changed nothing, a merge kept both edits, a hook and an agent's settings stayed out, "
           "and undo restored the files";
  }

 private:
  std::unique_ptr<Trial> Start(Policy policy, const std::string& script, client::RunOptions options = {},
                               Trial::Input input = Trial::Input::kOpen) {
    policy.limits.timeout_ms = 120'000;
    auto trial = std::make_unique<Trial>(
        std::move(policy), std::vector<std::string>{"bash", "-c", std::string(kPreamble) + script},
        std::move(options), input);
    runs_.push_back(trial->id());
    if (const auto failure = trial->StartFailure()) failure->Throw();
    return trial;
  }

  Policy WithCanary() const {
    Policy policy;
    policy.llm["anthropic"] = {.upstream = fmt::format("http://127.0.0.1:{}", server_.port()),
                               .secret = {.value = canary_}};
    return policy;
  }

  static uint64_t Repairs() {
    return client::ResultOf(client::QueryNetwork(OwnInstance(), client::StartDaemons::kIfRoot)).repairs;
  }

  static bool CanConnect(const std::string& address, uint16_t port) {
    const Fd probe(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
    const timeval patience{.tv_usec = 500'000};
    setsockopt(*probe, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    const sockaddr_in target{AF_INET, htons(port), {htonl(Ipv4Range::Parse(address).first)}};
    return connect(*probe, reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0;
  }

  // /proc/PID/status of each live process in the run's cgroup. None if /proc hides other users'.
  static std::vector<std::string> HostStatuses(const std::string& id) {
    const auto read = [](const fs::path& path) {
      std::ifstream file(path);
      return std::string(std::istreambuf_iterator<char>(file.rdbuf()), {});
    };
    std::vector<std::string> statuses;
    for (const auto& [name, type, inode] : ListFolder(*Open("/proc", O_PATH))) {
      std::string status;
      BestEffort([&] {
        const std::string groups = std::isdigit(name[0]) != 0 ? read("/proc/" + name + "/cgroup") : "";
        if (groups.contains("/cordon-" + id + "\n") || groups.contains("/cordon-" + id + "/"))
          status = read("/proc/" + name + "/status");
      });
      if (!status.empty() && !status.contains("\nState:\tZ")) statuses.push_back(std::move(status));
    }
    return statuses;
  }

  static bool IsSoon(const std::function<bool()>& holds) {
    for (const auto deadline = Clock::now() + std::chrono::seconds(5); Clock::now() < deadline;) {
      if (holds()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return false;
  }

  std::string canary_ = "canary-" + RandomHex(16);
  EchoServer server_;
  std::vector<std::string> runs_;
};

}  // namespace

int VerifyCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();

  std::signal(SIGPIPE, SIG_IGN);
  RunNothing({}, false);  // If no run can start, that is one error and not eight broken promises.
  Prover prover;
  Findings findings(json);
  for (int number = 1;
       const auto prove : {&Prover::Credentials, &Prover::Reach, &Prover::Neighbours, &Prover::Kernel,
                           &Prover::Limits, &Prover::Remains, &Prover::Closure, &Prover::Changes}) {
    findings.Try(fmt::format("P{}", number++), [&] { return (prover.*prove)(); });
  }
  // It rests on the others, and would only wait out its time limits.
  if (findings.all_ok()) findings.Try("fork", [&] { return prover.Fork(); });
  return findings.Finish();
}

}  // namespace cordon::cli
