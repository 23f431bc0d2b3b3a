#include "init/envd/processes.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "init/envd/child.h"

namespace cordon::envd {
namespace {

struct Children {
  std::mutex mutex;
  std::map<pid_t, std::shared_ptr<Child>> by_pid;
};

Children& TheChildren() {
  static Children children;
  return children;
}

std::shared_ptr<Child> ChildIn(const json::value& message) {
  const json::value& selector = Field(message, "process");
  const char* key = Field(selector, "tag").is_string() ? "tag" : "pid";
  const std::scoped_lock lock(TheChildren().mutex);
  for (const auto& [pid, child] : TheChildren().by_pid) {
    if (child->info().contains(key) && child->info().at(key) == Field(selector, key)) return child;
  }
  throw RpcError("not_found", fmt::format("process with {} {} not found", key, ToJson(Field(selector, key))));
}

}  // namespace

void ReapChildren() {
  sigset_t ended;
  sigemptyset(&ended);
  sigaddset(&ended, SIGCHLD);
  while (true) {
    sigwaitinfo(&ended, nullptr);
    const std::scoped_lock lock(TheChildren().mutex);
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto entry = TheChildren().by_pid.extract(pid)) entry.mapped()->NoteExit(status);
    }
  }
}

void StartProcess(Call& call) {
  const json::value request = call.ReadMessage();
  const Requester requester(call.request());
  std::unique_lock lock(TheChildren().mutex);  // So that it is listed before it is reaped.
  const auto child = std::make_shared<Child>(request, requester);
  TheChildren().by_pid[child->pid()] = child;
  lock.unlock();
  child->Lead(call);
}

void ConnectToProcess(Call& call) { ChildIn(call.ReadMessage())->Follow(call); }

void ListProcesses(Call& call) {
  call.ReadJson();
  json::array processes;
  std::unique_lock lock(TheChildren().mutex);
  for (const auto& [pid, child] : TheChildren().by_pid) processes.push_back(child->info());
  lock.unlock();
  call.Respond({{"processes", std::move(processes)}});
}

void UpdateProcess(Call& call) {
  const json::value request = call.ReadJson();
  ChildIn(request)->Resize(Field(request, "pty"));
  call.Respond(json::object());
}

void SendInput(Call& call) {
  const json::value request = call.ReadJson();
  ChildIn(request)->Write(Field(request, "input"));
  call.Respond(json::object());
}

void StreamInput(Call& call) {
  const auto child = ChildIn(Field(call.ReadMessage(), "start"));
  for (json::value message; !(message = call.ReadMessage()).is_null();) {
    if (const json::value& data = Field(message, "data"); data.is_object())
      child->Write(Field(data, "input"));
  }
  call.SendMessage(json::object());
  call.EndStream();
}

void SendSignalToProcess(Call& call) {
  const json::value request = call.ReadJson();
  const json::value& signal = Field(request, "signal");
  const bool kills = signal == "SIGNAL_SIGKILL" || signal == SIGKILL;
  if (!kills && signal != "SIGNAL_SIGTERM" && signal != SIGTERM)
    Fail("the signal must be SIGTERM or SIGKILL");
  ChildIn(request)->Signal(kills ? SIGKILL : SIGTERM);
  call.Respond(json::object());
}

void CloseStdin(Call& call) {
  ChildIn(call.ReadJson())->CloseStdin();
  call.Respond(json::object());
}

}  // namespace cordon::envd
