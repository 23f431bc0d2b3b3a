#include "client/runs/live_runs.h"

#include <algorithm>
#include <csignal>
#include <list>

#include "client/host/daemons.h"
#include "client/host/launcher.h"
#include "common/sys/unix_socket.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kStatusLimit{2};
// How long the daemon has to itself for a kill, before the monitors are asked too.
constexpr std::chrono::seconds kKillHeadStart{3};
constexpr std::chrono::seconds kSealLimit{60};

// Unset at the end of the list.
Task<std::optional<RunControl>> NextListed(LauncherChannel& launcher) {
  auto incoming = co_await ReceiveFromLauncher(launcher);
  if (incoming && incoming->As<Ok>()) co_return std::nullopt;
  std::vector<Fd> fds;
  RunControl control{launcher.Unwrap<LiveRun>(std::move(incoming), &fds)};
  if (!fds.empty()) {
    control.channel.emplace(std::move(fds[0]), "the run's supervisor", Connection::kMaxMessage,
                            control.run.framing);
  }
  co_return control;
}

Task<std::optional<RunStatus>> StatusFrom(ControlChannel& channel, Clock::time_point deadline) {
  try {
    co_return co_await Expect<RunStatus>(channel, nullptr, deadline);
  } catch (const Error&) {
    co_return std::nullopt;  // One stopped or ending run must not hide the rest.
  }
}

// The connections on which a kill has been asked for, until one of them has done it.
class KillRequests {
 public:
  explicit KillRequests(std::string run) : request_{std::move(run)} {}

  void AskDaemon(LauncherChannel launcher) { daemon_ = &Add(std::move(launcher)); }

  bool AwaitsDaemon() const { return daemon_ != nullptr; }

  void AskMonitors(const Instance& instance) {
    // Only root may list the registry, but its folders are named by pid.
    for (const auto& [pid, type, inode] : ListFolder(*Open("/proc", O_PATH))) {
      if (Fd socket = Connect(Instance::KillSocket(instance.Registry() / pid)))
        Add({std::move(socket), "the run's monitor"});
    }
  }

  // The connection that has answered Ok. Null at the deadline, or once none is left to answer.
  Task<LauncherChannel*> AwaitOk(Clock::time_point deadline) {
    for (bool is_ready = true; is_ready && !channels_.empty();) {
      std::vector<pollfd> fds(channels_.size());
      std::ranges::transform(channels_, fds.begin(), EventsOf);
      is_ready = co_await WhenReady(fds, deadline);
      for (LauncherChannel& channel : channels_) {
        if (HasKilled(channel)) co_return &channel;
      }
      if (daemon_ && daemon_->closed()) daemon_ = nullptr;
      channels_.remove_if([](const LauncherChannel& channel) { return channel.closed(); });
    }
    co_return nullptr;
  }

 private:
  LauncherChannel& Add(LauncherChannel channel) {
    channel.Post(request_);
    return channels_.emplace_back(std::move(channel));
  }

  // A monitor's Failure only says that another run is meant. The daemon's is the answer.
  bool HasKilled(LauncherChannel& channel) const {
    auto incoming = channel.TryReceive();
    if (incoming && incoming->As<Failure>() && &channel == daemon_) incoming->As<Failure>()->Throw();
    return incoming && incoming->As<Ok>();
  }

  KillRequest request_;
  std::list<LauncherChannel> channels_;
  const LauncherChannel* daemon_ = nullptr;
};

}  // namespace

ControlChannel& RunControl::Require() {
  if (!channel) Fail(Code::kNotFound, "the run has ended");
  return *channel;
}

Task<std::vector<RunView>> ListLiveRuns(Instance instance, bool with_status, std::string only) {
  std::vector<RunView> views;
  if (only.empty() && IsAllDown(instance)) co_return views;
  LauncherChannel launcher = co_await ConnectToLauncher(instance, StartDaemons::kNever);
  launcher.Post(ListRequest{only, with_status});
  std::list<RunControl> listed;
  while (true) {
    auto next = co_await NextListed(launcher);
    if (!next) break;
    if (next->channel) next->channel->Post(StatusQuery{});
    listed.push_back(std::move(*next));
  }
  const Clock::time_point deadline = After(kStatusLimit);
  for (RunControl& control : listed) {
    RunView view{std::move(control.run)};
    if (control.channel) view.status = co_await StatusFrom(*control.channel, deadline);
    views.push_back(std::move(view));
  }
  co_return views;
}

Task<RunControl> ConnectToRun(Instance instance, std::string run) {
  if (run.empty()) Fail("the run's name is empty; give a name, an id or last");
  LauncherChannel launcher = co_await ConnectToLauncher(instance, StartDaemons::kNever);
  launcher.Post(ListRequest{run, true});
  auto control = co_await NextListed(launcher);
  if (!control) launcher.FailAsUnexpected();
  co_return std::move(*control);
}

Task<> KillRun(Instance instance, std::string run, KillWait wait) {
  KillRequests killers(run);
  std::optional<LauncherDeadline> daemons_deadline;
  Failure failure{Code::kNoAnswer, "the launcher did not answer in time", {{"part", "the launcher"}}};
  try {
    LauncherChannel launcher = co_await ConnectToLauncher(instance, StartDaemons::kNever);
    daemons_deadline.emplace(launcher);
    killers.AskDaemon(std::move(launcher));
  } catch (const Error& error) {
    failure = Failure::Of(error);
  }
  LauncherChannel* killer = co_await killers.AwaitOk(After(kKillHeadStart));
  if (!killer) {
    killers.AskMonitors(instance);
    killer = co_await killers.AwaitOk(After(kReplyLimit));
  }
  while (!killer && killers.AwaitsDaemon() && !daemons_deadline->HasPassed())
    killer = co_await killers.AwaitOk(daemons_deadline->next());
  if (!killer) failure.Throw();
  // The sandbox is dead. A large capture may outlast this wait, and whatever reads its result waits for it.
  if (wait == KillWait::kUntilSealed) co_await WhenReadableOrClosed(*killer, After(kSealLimit));
}

Task<> SendSignalToRun(Instance instance, std::string run, int signal) {
  if (signal == SIGKILL) {
    co_await KillRun(instance, run);
    co_return;
  }
  RunControl control = co_await ConnectToRun(instance, run);
  if (!control.channel) co_return;
  control.channel->Post(SignalRun{signal});
  auto answer = co_await Receive(*control.channel);
  // A run that ends first, by itself, needs no signal.
  if (answer) control.channel->Unwrap<Ok>(std::move(answer));
}

Task<> ExtendTimeLimit(Instance instance, std::string run, uint64_t by_ms, bool from_now) {
  RunControl control = co_await ConnectToRun(instance, run);
  control.Require();
  Fd socket = Connect(Instance::KillSocket(instance.Registry() / std::to_string(control.run.launcher)));
  if (!socket) Fail(Code::kNotFound, "the run has ended, or is of a release whose time limit cannot move");
  LauncherChannel monitor(std::move(socket), "the run's monitor");
  monitor.Post(ExtendRun{control.run.id, by_ms, from_now});
  co_await Expect<Ok>(monitor);
}

Task<std::string> ChangeGrants(Instance instance, std::string run, Grant grant) {
  Validate(GitPolicy{.url = "https://any", .push = grant.push});
  RunControl control = co_await ConnectToRun(instance, run);
  control.Require().Post(grant);
  TextReply reply = co_await Expect<TextReply>(control.Require());
  co_return std::move(reply.text);
}

}  // namespace cordon::client
