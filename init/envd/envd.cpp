#include "init/envd/envd.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <thread>

#include "common/base/codec.h"
#include "common/policy/guest.h"
#include "init/envd/files.h"
#include "init/envd/processes.h"
#include "init/envd/watches.h"
#include "init/process/command.h"

namespace cordon::envd {
namespace {

constexpr std::string_view kInterpreterSource =
#include "interpreter.py.inc"
    ;
constexpr std::chrono::seconds kInterpreterLimit{60};

void Initialise(Call& call) {
  const json::value request = call.ReadJson();
  Defaults defaults{.folder = std::string(TextOf(Field(request, "defaultWorkdir")))};
  DecodeInto(defaults.variables, Field(request, "envVars"), {});
  if (const std::string_view user = TextOf(Field(request, "defaultUser")); !user.empty())
    defaults.user = user;
  defaults.MakeCurrent();
  call.Respond({}, 204);
}

void ListVariables(Call& call) { call.Respond(Encode(Defaults::Current().variables)); }

void AnswerHealth(Call& call) { call.Respond({}, 204); }

void MeasureDisk(Call& call) {
  const fs::space_info space = fs::space("/");
  call.Respond({{"disk_used", space.capacity - space.free}, {"disk_total", space.capacity}});
}

// Starts the code interpreter unless it is running. Its stdout ends when it listens, or with why it cannot.
void StartInterpreter(Call& call) {
  static std::mutex starting;
  static pid_t pid = 0;
  const std::scoped_lock lock(starting);
  if (pid == 0 || kill(pid, 0) < 0) {
    const Requester requester(call.request());
    StartCommand start{.argv = {"python3", "-c", std::string(kInterpreterSource),
                                std::to_string(guest::kInterpreterPort), std::to_string(guest::kEnvdPort)},
                       .env = init::OwnVariables(),
                       .streams = {0, 1, 0},
                       .folder = requester.folder,
                       .user = requester.account.name};
    for (const auto& [name, value] : requester.account.Variables()) start.env[name] = value;
    Pipe complaint = MakePipe();
    std::vector<Fd> ends;
    ends.push_back(Open("/dev/null", O_RDWR));
    ends.push_back(std::move(complaint.write));
    pid = init::Execute(start, std::exchange(ends, {}), false);
    if (!AwaitReadable(*complaint.read, After(kInterpreterLimit))) {
      kill(std::exchange(pid, 0), SIGKILL);
      Fail(Code::kNoAnswer, "the interpreter did not start");
    }
    if (const std::string why = ReadAll(*complaint.read, "the interpreter"); why != "listening\n") {
      pid = 0;
      throw RpcError("unimplemented",
                     why.empty() ? "the code interpreter needs python3 in the template" : why);
    }
  }
  call.Respond({}, 204);
}

constexpr auto kEnvdRoutes = std::to_array<std::pair<std::string_view, void (*)(Call&)>>({
    {"GET /health", AnswerHealth},
    {"GET /envs", ListVariables},
    {"GET /metrics", MeasureDisk},
    {"POST /init", Initialise},
    {"POST /interpreter", StartInterpreter},
    {"GET /files", Download},
    {"POST /files", Upload},
    {"POST /filesystem.Filesystem/Stat", Stat},
    {"POST /filesystem.Filesystem/MakeDir", MakeDir},
    {"POST /filesystem.Filesystem/Move", Move},
    {"POST /filesystem.Filesystem/ListDir", ListDir},
    {"POST /filesystem.Filesystem/Remove", Remove},
    {"POST /filesystem.Filesystem/WatchDir", WatchDir},
    {"POST /filesystem.Filesystem/CreateWatcher", CreateWatcher},
    {"POST /filesystem.Filesystem/GetWatcherEvents", GetWatcherEvents},
    {"POST /filesystem.Filesystem/RemoveWatcher", RemoveWatcher},
    {"POST /process.Process/Start", StartProcess},
    {"POST /process.Process/Connect", ConnectToProcess},
    {"POST /process.Process/List", ListProcesses},
    {"POST /process.Process/Update", UpdateProcess},
    {"POST /process.Process/SendInput", SendInput},
    {"POST /process.Process/StreamInput", StreamInput},
    {"POST /process.Process/SendSignal", SendSignalToProcess},
    {"POST /process.Process/CloseStdin", CloseStdin},
});

void Dispatch(Call& call) {
  try {
    const std::string line = fmt::format("{} {}", call.request().method, call.request().Path());
    const auto* route =
        std::ranges::find_if(kEnvdRoutes, [&](const auto& known) { return known.first == line; });
    if (route == kEnvdRoutes.end()) throw RpcError("unimplemented", line + " is not served");
    route->second(call);
  } catch (const std::exception& error) {
    call.RespondWithError(RpcError::Of(error));
  }
}

void ServeConnection(Fd socket) {
  Call call(std::move(socket));
  try {
    while (call.ReadNext()) Dispatch(call);
  } catch (const std::exception&) {
    return;  // The connection broke.
  }
}

}  // namespace

void Serve() {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGCHLD, SIGPIPE, SIGXFSZ}) sigaddset(&blocked, signal);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  const Fd listener(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  const sockaddr_in address{AF_INET, htons(guest::kEnvdPort), {htonl(INADDR_LOOPBACK)}};
  Check(
      bind(*listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) | listen(*listener, 1024),
      "listen on port {}", guest::kEnvdPort);
  PrepareUsers();
  std::thread(ReapChildren).detach();
  while (true) {
    Fd socket(accept4(*listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Descriptors may have run out.
    if (socket) BestEffort([&] { std::thread(ServeConnection, std::move(socket)).detach(); });
  }
}

}  // namespace cordon::envd
