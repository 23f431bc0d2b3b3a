#include "launcher/daemon/requests.h"

#include <algorithm>

#include "launcher/daemon/metrics.h"
#include "launcher/host/ceilings.h"
#include "launcher/host/store.h"
#include "launcher/monitor/pool.h"
#include "launcher/supervisor/run.h"

namespace cordon::launcher {
namespace {

class Session {
 public:
  Session(const Context& context, Channel& cli, std::vector<Fd> fds)
      : context_(&context),
        cli_(&cli),
        caller_(Caller::Of(cli.fd())),
        fds_(std::move(fds)),
        store_(context) {}

  // These are all that the launcher will do for a caller.
  void operator()(const RunRequest& request) {
    Validate(request.policy);
    ValidateRunName(request.name);
    const std::vector<int> handed = Borrow(fds_);
    Order order{{Duplicate(cli_->fd()), "the CLI"}, caller_, request, Offered(request, Copies(handed))};
    const Shape shape = order.SandboxShape();
    if (shape.IsUsual() && HandOver(context_->instance, *cli_, request, handed)) return;
    fds_.clear();
    Runtime::Named(*context_, shape.runtime);
    if (!caller_.IsRoot()) Admit(*context_, order, LiveRuns(context_->instance));  // Before it costs a boot.
    Cell cell(*context_, shape, &order);
    Run(*context_, cell, order, false).Live();
  }

  void operator()(const ListRequest& request) {
    RunList list;
    for (RunInfo& run : LiveRuns(context_->instance)) {
      if (!caller_.MayControl(run.owner)) continue;
      RunStatus& status = list.runs.emplace_back(std::move(run));
      if (!request.with_status) continue;
      // One that is starting or ending has nothing to add.
      Channel channel = ConnectToRun(context_->instance, status.info);
      if (!channel.TrySend(request) ||
          !AwaitReadable(channel.fd(), Clock::now() + std::chrono::milliseconds(500)))
        continue;
      if (auto answer = channel.Receive()) status = std::get<RunStatus>(std::move(answer->message));
    }
    cli_->Send(list);
  }

  void operator()(const KillRequest& request) {
    if (request.signal < 1 || request.signal >= NSIG) Fail("there is no signal {}", request.signal);
    const RunInfo info = FindLiveRun(context_->instance, caller_, request.run);
    Channel run = ConnectToRun(context_->instance, info);
    // A run that ends first, by itself, has done as it was asked.
    if (run.TrySend(request)) run.Receive();
    cli_->Send(Ok{});
  }

  void operator()(const ExecRequest& request) { Reach(request.run).Send(request, {cli_->fd()}); }
  void operator()(const Grant& request) { cli_->Send(Reach(request.run).Ask<Document>(request)); }

  void operator()(const StoredQuery& request) {
    cli_->Send(StoredRuns{request.run.empty() ? store_.VisibleTo(caller_)
                                              : std::vector{store_.Find(caller_, request.run)}});
  }

  void operator()(const OpenStored& request) {
    const StoredRun run = store_.Find(caller_, request.run);
    const fs::path folder = store_.FolderOf(run);
    std::vector<const char*> names = {request.part == OpenStored::Part::kLog ? stored::kLog
                                                                             : stored::kRecord};
    if (request.part == OpenStored::Part::kChanges) {
      if (IsLocked(*Open(folder / stored::kRecord, O_RDONLY)))
        Fail("the run is still live; wait for it, or copy files out with `cordon cp`");
      SettleIfNeeded(run);
      names = {stored::kChanges, stored::kContents};
    }
    std::vector<Fd> files;
    for (const char* name : fs::exists(folder / names.front()) ? names : decltype(names)())
      files.push_back(Open(folder / name, O_RDONLY));
    cli_->Send(Ok{}, Borrow(files));
  }

  void operator()(const RemoveStored& request) {
    store_.Remove(store_.Find(caller_, request.run));
    cli_->Send(Ok{});
  }

  void operator()(const NetworkQuery& request) {
    cli_->Send(ConnectToNetplane(context_->instance).Ask<NetworkStatus>(request));
  }
  void operator()(const KeyQuery& /*request*/) { cli_->Send(Document{context_->key.PublicPem()}); }
  void operator()(const MetricsQuery& /*request*/) { cli_->Send(Document{Metrics(*context_)}); }

  void operator()(const Shutdown& /*request*/) {
    if (!caller_.IsRoot()) Fail("only root can end every run");
    std::vector<Channel> runs;
    for (const RunInfo& run : LiveRuns(context_->instance))
      runs.emplace_back(ConnectToRun(context_->instance, run)).TrySend(KillRequest{"", SIGKILL});
    for (Channel& run : runs) {
      if (run.fd() >= 0) BestEffort([&] { run.Receive(Clock::now() + std::chrono::minutes(1)); });
    }
    cli_->Send(Ok{});
  }

  void operator()(const auto& /*request*/) { Fail("that is no request for the launcher"); }

 private:
  static std::vector<Fd> Copies(const std::vector<int>& fds) {
    std::vector<Fd> copies(fds.size());
    std::ranges::transform(fds, copies.begin(), Duplicate);
    return copies;
  }

  Channel Reach(const std::string& name) const {
    return ConnectToRun(context_->instance, FindLiveRun(context_->instance, caller_, name));
  }

  void SettleIfNeeded(const StoredRun& run) {
    const fs::path folder = store_.FolderOf(run);
    const Fd turn = Lock(folder);
    if (!fs::exists(folder / stored::kUnsettled)) return;
    if (run.owner != caller_.uid) Fail("the run crashed, and only its own user can recover its changes");
    const auto unsettled = std::get<Unsettled>(Decode(ReadFile(folder / stored::kUnsettled)));
    cli_->Send(unsettled);
    std::vector<Fd> fds;
    cli_->Expect<Ok>(&fds, Clock::now() + std::chrono::seconds(10));
    Settle(*context_, caller_, folder, unsettled, fds);
  }

  const Context* context_;
  Channel* cli_;
  Caller caller_;
  std::vector<Fd> fds_;
  Store store_;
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

}  // namespace cordon::launcher
