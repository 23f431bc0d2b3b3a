#include "gateway/gateway.h"

#include <sys/socket.h>
#include <unistd.h>

#include "gateway/core/dial_guard.h"
#include "gateway/core/server.h"
#include "gateway/egress/door.h"
#include "gateway/git/door.h"
#include "gateway/llm/door.h"

namespace cordon::gateway {
namespace {

class Gateway : Immovable {
 public:
  Gateway(const Executor& executor, Channel& launcher)
      : launcher_(&launcher),
        setup_(launcher.Expect<GatewaySetup>(&fds_)),
        cli_(std::move(fds_.at(3)), "the CLI"),
        secrets_(cli_.Expect<GatewaySecrets>()),
        journal_([this](const Message& event) { Report(event); }),
        guard_(setup_, journal_, launcher),
        services_{journal_, Dialer(secrets_.route, &guard_), Memory(executor)},
        accounting_{std::move(secrets_.prices), std::nullopt, Signal(executor)},
        tokens_(executor, cli_),
        router_(services_.journal),
        egress_(executor, setup_, secrets_, services_),
        acceptor_(setup_.lease.link_index, setup_.policy.limits, journal_) {
    const Policy& policy = setup_.policy;
    if (policy.limits.budget)
      accounting_.run_budget = {Budget::Unit::kDollars, *policy.limits.budget, "limits.budget with --budget"};
    for (const llm::Provider& provider : llm::Providers()) {
      const std::string name(provider.name);
      if (!policy.llm.contains(name)) continue;
      router_.Add(name, std::make_unique<LlmDoor>(provider, policy.llm.at(name), secrets_.llm.at(name),
                                                  accounting_, services_));
    }
    if (!policy.git.empty())
      router_.Add("git", std::make_unique<GitDoor>(setup_, secrets_, tokens_, services_));
  }

  Task<> Run() {
    const Executor executor = co_await asio::this_coro::executor;
    Detach(executor, tokens_.Listen());
    Detach(executor, egress_.resolver().ServeDatagrams(std::move(fds_.at(2))));
    Detach(executor, acceptor_.Run(std::move(fds_.at(1)), [this](Stream stream) {
      return egress_.ServeSteered(std::move(stream));
    }));
    launcher_->Send(GatewayReady{egress_.AuthorityPem()});
    co_await Race(ServeLauncher(), AcceptHttp());
    co_await router_.CloseDoors();
  }

 private:
  Task<> AcceptHttp() {
    return acceptor_.Run(std::move(fds_.at(0)), [this](Stream stream) {
      return ServeHttp(std::move(stream), [this](Exchange& exchange) { return Dispatch(exchange); });
    });
  }

  Task<> Dispatch(Exchange& exchange) {
    // A client that has the gateway as its proxy addresses the other doors so too.
    std::string& target = exchange.request().target;
    if (const std::string own = setup_.lease.GatewayUrl(); target.starts_with(own + "/"))
      target.erase(0, own.size());
    return target.starts_with('/') ? router_.Serve(exchange) : egress_.ServeProxy(exchange);
  }

  // Returns when the run is over.
  Task<> ServeLauncher() {
    Stream launcher(co_await asio::this_coro::executor, Duplicate(launcher_->fd()), limits::kIdle);
    while (true) {
      co_await launcher.AwaitReadable();
      if (!AwaitReadable(launcher_->fd(), Clock::now())) continue;
      auto order = launcher_->Receive();
      if (!order) co_return;
      Apply(std::get<Grant>(order->message));
    }
  }

  void Apply(const Grant& grant) {
    if (grant.revoked) egress_.access().Revoke(grant.number);
    for (const AllowRule& rule : grant.revoked ? std::vector<AllowRule>() : grant.allow)
      egress_.access().Add(grant.number, rule);
    services_.push_grants.Apply(grant);
    if (accounting_.run_budget)
      accounting_.run_budget->limit += grant.revoked ? -grant.dollars : grant.dollars;
    launcher_->Send(Ok());
  }

  void Report(const Message& event) {
    if (!launcher_->TrySend(event)) _exit(1);  // What cannot be reported must not go on.
  }

  Channel* launcher_;
  std::vector<Fd> fds_;
  GatewaySetup setup_;
  Channel cli_;
  GatewaySecrets secrets_;
  Journal journal_;
  DialGuard guard_;
  Services services_;
  Accounting accounting_;
  git::MintedTokens tokens_;
  Router router_;
  EgressDoor egress_;
  Acceptor acceptor_;
};

}  // namespace

Task<> Serve(Channel& launcher) {
  Gateway gateway(co_await asio::this_coro::executor, launcher);
  // Tasks that still point into the gateway must not outlive it.
  const OnExit end([&] {
    shutdown(launcher.fd(), SHUT_WR);  // It need not wait for our memory to be freed.
    _exit(0);
  });
  co_await gateway.Run();
}

}  // namespace cordon::gateway
