#include "launcher/requests.h"

#include <algorithm>
#include <csignal>

#include "launcher/registry.h"
#include "launcher/run.h"

namespace cordon::launcher {
namespace {

class Session {
 public:
  Session(const Context& context, Channel& cli, std::vector<Fd> fds)
      : context_(&context), cli_(&cli), caller_(Caller::Of(cli.fd())), fds_(std::move(fds)) {}

  // These are all that the launcher will do for a caller.

  void operator()(const RunRequest& request) { Launch(*context_, caller_, *cli_, request, std::move(fds_)); }

  void operator()(const ListRequest& /*request*/) { cli_->Send(RunList{VisibleRuns()}); }

  void operator()(const KillRequest& request) {
    if (request.signal < 1 || request.signal >= NSIG) Fail("there is no signal {}", request.signal);
    Channel run(ConnectToRun(context_->instance, Find(request.run).id), "the run");
    // A run that ends first, by itself, has done as it was asked.
    if (run.TrySend(request)) run.Receive();
    cli_->Send(Ok{});
  }

  void operator()(const NetworkQuery& request) {
    cli_->Send(ConnectToNetplane(context_->instance).Ask<NetworkStatus>(request));
  }

  void operator()(const auto& /*request*/) { Fail("that is no request for the launcher"); }

 private:
  std::vector<RunInfo> VisibleRuns() const {
    auto runs = LiveRuns(context_->instance);
    std::erase_if(runs, [&](const RunInfo& run) { return !caller_.MayControl(run.owner); });
    return runs;
  }

  // Another user's run is not found, in the same words as one that does not exist.
  RunInfo Find(const std::string& name) const {
    auto runs = VisibleRuns();
    std::ranges::reverse(runs);
    const auto found = std::ranges::find_if(runs, [&](const RunInfo& run) {
      const bool named = name == "last" || (!name.empty() && run.name == name);
      return run.id == name || (named && run.owner == caller_.uid);
    });
    if (found == runs.end()) Fail("you have no live run called \"{}\"; `cordon ps` lists them", name);
    return *found;
  }

  const Context* context_;
  Channel* cli_;
  Caller caller_;
  std::vector<Fd> fds_;
};

}  // namespace

void AnswerCaller(const Context& context, Fd socket) {
  Channel cli(std::move(socket), "the CLI");
  try {
    auto request = cli.Receive(Clock::now() + std::chrono::seconds(10));
    if (request) std::visit(Session(context, cli, std::move(request->fds)), std::as_const(request->message));
  } catch (const std::exception& error) {
    cli.TrySend(Failure{error.what()});
  }
}

void KillAllRuns(const Instance& instance) {
  std::vector<Channel> runs;
  for (const RunInfo& run : LiveRuns(instance)) {
    if (!runs.emplace_back(ConnectToRun(instance, run.id), "a run").TrySend(KillRequest{"", SIGKILL}))
      runs.pop_back();
  }
  for (Channel& run : runs) BestEffort([&] { run.Receive(Clock::now() + std::chrono::minutes(1)); });
}

}  // namespace cordon::launcher
