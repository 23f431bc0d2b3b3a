#include "gateway/gateway.h"

#include <unistd.h>

#include "gateway/git/door.h"
#include "gateway/llm/door.h"
#include "gateway/server.h"

namespace cordon::gateway {
namespace {

class Gateway : Immovable {
 public:
  Gateway(const Executor& executor, Channel& launcher)
      : launcher_(&launcher),
        setup_(launcher.Expect<GatewaySetup>(&fds_)),
        cli_(std::move(fds_.at(1)), "the CLI"),
        secrets_(cli_.Expect<GatewaySecrets>()),
        services_{Journal([this](const Message& event) { Report(event); }), Dialer(secrets_.route),
                  Memory(executor)},
        treasury_{std::move(secrets_.prices), std::nullopt, Signal(executor)},
        tokens_(executor, cli_),
        router_(services_.journal),
        acceptor_(setup_.lease.link_index) {
    const Policy& policy = setup_.policy;
    if (policy.limits.budget)
      treasury_.run_budget = {Budget::Unit::kDollars, *policy.limits.budget, "limits.budget with --budget"};
    for (const llm::Provider& provider : llm::Providers()) {
      const std::string name(provider.name);
      if (!policy.llm.contains(name)) continue;
      router_.Add(name, std::make_unique<LlmDoor>(provider, policy.llm.at(name), secrets_.llm.at(name),
                                                  treasury_, services_));
    }
    if (!policy.git.empty())
      router_.Add("git", std::make_unique<GitDoor>(setup_, secrets_, tokens_, services_));
  }

  Task<> Run() {
    const Executor executor = co_await asio::this_coro::executor;
    Detach(executor, tokens_.Listen());
    Stream launcher(executor, Duplicate(launcher_->fd()), limits::kIdle);
    launcher_->Send(Ok());
    co_await Race(launcher.AwaitReadable(), AcceptHttp());
    co_await router_.CloseDoors();
  }

 private:
  Task<> AcceptHttp() {
    return acceptor_.Run(std::move(fds_.at(0)), [this](Stream stream) {
      return ServeHttp(std::move(stream), [this](Exchange& exchange) { return router_.Serve(exchange); });
    });
  }

  void Report(const Message& event) {
    if (!launcher_->TrySend(event)) _exit(1);  // What cannot be reported must not go on.
  }

  Channel* launcher_;
  std::vector<Fd> fds_;
  GatewaySetup setup_;
  Channel cli_;
  GatewaySecrets secrets_;
  Services services_;
  Treasury treasury_;
  git::MintedTokens tokens_;
  Router router_;
  Acceptor acceptor_;
};

}  // namespace

Task<> Serve(Channel& launcher) {
  Gateway gateway(co_await asio::this_coro::executor, launcher);
  // Tasks that still point into the gateway must not outlive it.
  const OnExit end([] { _exit(0); });
  co_await gateway.Run();
}

}  // namespace cordon::gateway
