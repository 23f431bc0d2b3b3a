#include <algorithm>

#include "common/base/text.h"
#include "common/host/daemon.h"
#include "common/policy/refusal.h"
#include "common/policy/rules.h"
#include "common/stored/report.h"
#include "launcher/supervisor/run.h"

namespace cordon::launcher {

// The other launcher has already checked who is asking.
void Run::OnControl() {
  Channel asker(Accept(cell_->registration.listener()), "another launcher");
  std::optional<Envelope> request;
  BestEffort([&] { request = asker.Receive(Clock::now() + std::chrono::seconds(5)); });
  if (!request) return;
  if (!request->As<ListRequest>()) parking_.Wake();
  std::visit(
      [&](const auto& body) {
        if constexpr (requires { this->Obey(body, asker, request->fds); })
          this->Obey(body, asker, request->fds);
      },
      request->message);
}

void Run::Obey(const KillRequest& request, Channel& asker, std::vector<Fd>& /*fds*/) {
  if (request.signal == SIGKILL) {
    Kill(request.run.empty() ? "cordon down" : "cordon kill");
    killers_.push_back(std::move(asker));
  } else {
    sandbox().init().TrySend(SignalCommand{request.signal});
    asker.TrySend(Ok{});
  }
}

void Run::Obey(const StopRun& request, Channel& /*asker*/, std::vector<Fd>& /*fds*/) { Kill(request.cause); }

void Run::Obey(const ListRequest& /*request*/, Channel& asker, std::vector<Fd>& /*fds*/) {
  const auto [sent, received] = cell_->network.Traffic();
  std::optional<double> budget = policy().limits.budget;
  if (budget) *budget += grants_.Dollars();
  asker.TrySend(RunStatus{info_, parking_.IsParked(), sandbox().cgroup().CpuMicroseconds(),
                          Cgroup::MemoryInUse(context_->cgroups, "cordon-" + info_.id), sent, received,
                          summary().spend, budget, CountRefusals(summary()), recorder_.last_refusal(),
                          asking_, grants_.Describe()});
}

// It comes with the CLI's own socket, whose closing tells us that the visit is over.
void Run::Obey(const ExecRequest& request, Channel& /*asker*/, std::vector<Fd>& fds) {
  recorder_.Write("visit", {{"program", request.program.substr(0, 1024)}, {"terminal", request.terminal}});
  Visit& visit = visits_.emplace_back(Channel(std::move(fds.at(0)), "cordon exec"));
  try {
    if (visits_.size() > 256) Fail("256 commands are already running in it with `cordon exec`");
    if (request.terminal) {
      Console& console = visit.console.emplace(sandbox().AddConsole());
      console.init.Send(Furnish{{}, furnish_.shares_kernel, furnish_.allows_setgid});
      console.init.Expect<Ok>(nullptr, Clock::now() + std::chrono::seconds(10));
      const Channel init = std::move(console.init);
      visit.cli.Send(ExecReady{*env_, policy().output}, {init.fd(), *console.TakeTerminal()});
    } else {
      const auto [ours, inits] = MakeSocketPair();
      sandbox().init().Send(request, {*inits});
      visit.cli.Send(ExecReady{*env_, policy().output}, {*ours});
    }
  } catch (const Error& error) {
    visit.cli.TrySend(Failure{error.what()});
    visits_.pop_back();
  }
}

void Run::Obey(const Splice& request, Channel& /*asker*/, std::vector<Fd>& fds) {
  serves_others_ = true;
  recorder_.Write("arrival", {{"from", request.run}, {"port", request.port}});
  if (AwaitWritable(sandbox().init().fd(), Clock::now())) sandbox().init().TrySend(request, Borrow(fds));
}

// The gateway is not trusted to have checked.
void Run::SpliceToPeer(const Splice& request, const std::vector<Fd>& fds) {
  const Destination peer{request.run + ".run.cordon.internal", request.port};
  const auto runs = LiveRuns(context_->instance);
  const auto target = std::ranges::find_if(runs, [&](const RunInfo& run) {
    return run.owner == info_.owner && (EqualsIgnoringCase(run.name, request.run) || run.id == request.run);
  });
  const bool is_allowed =
      std::ranges::any_of(policy().allow, [&](const AllowRule& rule) { return Covers(rule, peer); }) ||
      grants_.Cover(peer);
  if (!is_allowed || request.run.empty() || fds.size() != 1) Fail("the gateway sent an unexpected message");
  if (target == runs.end() ||
      !ConnectToRun(context_->instance, *target).TrySend(Splice{info_.id, request.port}, Borrow(fds))) {
    recorder_.Take(Refusal{"egress",
                           peer.ToString(),
                           "you have no live run of that name",
                           1,
                           {},
                           NameOf(RefusalCode::kNoSuchRun)});
  }
}

void Run::Obey(const Grant& request, Channel& asker, std::vector<Fd>& /*fds*/) {
  std::vector<Grant> changes;
  try {
    changes = request.revoked ? grants_.Revoke(request) : std::vector{grants_.Add(request, policy())};
  } catch (const Error& error) {
    asker.TrySend(Failure{error.what()});
    return;
  }
  std::vector<std::string> described;
  for (const Grant& grant : changes) {
    Announce(grant, request.revoked ? "revocation" : "grant");
    described.push_back(Describe(grant));
  }
  asking_.clear();
  asker.TrySend(Document{Join(described, "; ")});
}

// Returns once it is in force.
void Run::Announce(const Grant& grant, const char* kind) {
  recorder_.Write(kind, {{"number", grant.number}, {"of", Describe(grant)}});
  cell_->gateway->channel().Send(grant);
  ++unanswered_;
  for (const auto deadline = Clock::now() + std::chrono::seconds(10); unanswered_ > 0;) {
    if (Clock::now() > deadline || !ReadGateway(deadline)) Fail("the gateway has stopped");
  }
}

}  // namespace cordon::launcher
