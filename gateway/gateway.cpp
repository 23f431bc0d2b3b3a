#include "gateway/gateway.h"

#include <sys/socket.h>
#include <unistd.h>

#include "gateway/core/server.h"
#include "gateway/egress/door.h"
#include "gateway/git/door.h"
#include "gateway/llm/door.h"

namespace cordon::gateway {
namespace {

class Gateway : Immovable {
 public:
  Gateway(const Executor& executor, SupervisorLink& supervisor, CertificateAuthority for_providers)
      : supervisor_(&supervisor),
        setup_(supervisor.Expect<GatewaySetup>(&fds_, kNever)),
        client_(std::move(fds_.at(3)), "the client"),
        secrets_(client_.Expect<GatewaySecrets>(&tally_files_, kNever)),
        services_(executor, setup_, secrets_, Journal([this](const FromGateway& event) { Report(event); }),
                  supervisor, client_),
        accounting_(executor, setup_.policy.limits, secrets_, FdQueue(std::move(tally_files_))),
        tokens_(executor, services_.caller, secrets_.route),
        router_(services_.journal),
        acceptor_(setup_.lease.link_index, setup_.policy.limits, services_.journal),
        egress_(executor, setup_, secrets_, services_, router_, acceptor_, std::move(for_providers)) {
    const Policy& policy = setup_.policy;
    for (const auto& [name, llm] : policy.llm) {
      router_.Add(name, std::make_unique<LlmDoor>(executor, name, llm, secrets_.llm.at(name), accounting_,
                                                  services_));
    }
    AddRepositories(policy.git, secrets_.git);
    services_.caller.OnWidening(
        [this](WidenPolicy more) { Widen(widenings_.emplace_back(std::move(more))); });
    services_.caller.OnRecall([this](GetGatewayMemory request, std::vector<Fd> files) {
      if (request.resets_connections) acceptor_.ResetAll();
      if (!files.empty()) accounting_.ShareIn(*files.front());
      client_.Post(egress_.Memory());
    });
  }

  Task<> Run() {
    const Executor executor = co_await asio::this_coro::executor;
    Detach(executor, services_.caller.Listen());
    Detach(executor, egress_.resolver().ServeDatagrams(std::move(fds_.at(2))));
    Detach(executor, acceptor_.Run(std::move(fds_.at(1)), [this](Stream stream) {
      return egress_.ServeSteered(std::move(stream));
    }));
    supervisor_->Send(GatewayReady{egress_.AuthorityPem()});
    co_await Race(ApplyGrants(), AcceptHttp());
    co_await router_.CloseDoors();
  }

 private:
  void AddRepositories(const std::vector<GitPolicy>& repositories, const std::vector<std::string>& secrets) {
    if (repositories.empty()) return;
    if (!git_) {
      auto door = std::make_unique<GitDoor>(tokens_, services_, egress_.access().engine());
      git_ = door.get();
      router_.Add(std::string(kGitDoor), std::move(door));
    }
    git_->Add(repositories, secrets);
  }

  void Widen(const WidenPolicy& more) {
    PolicyWidened news{more.description};
    for (const AllowRule& rule : more.allow) news.hosts.push_back(rule.host);
    for (const GitPolicy& git : more.git) news.repositories.push_back(git.url);
    Report(news);
    if (!more.route.registries.empty()) services_.dialer.TrustRegistries(more.route);
    AddRepositories(more.git, more.git_secrets);
    client_.Post(GatewayReady{egress_.Widen(more)});
  }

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
  Task<> ApplyGrants() {
    Stream supervisor(co_await asio::this_coro::executor, Duplicate(supervisor_->fd()), limits::kIdle);
    while (true) {
      co_await supervisor.AwaitReadable();
      while (auto request = supervisor_->TryReceive()) Apply(std::get<Grant>(request->message));
      if (supervisor_->closed()) co_return;
    }
  }

  void Apply(const Grant& grant) {
    if (grant.revoked) egress_.access().Revoke(grant.number);
    for (const AllowRule& rule : grant.revoked ? std::vector<AllowRule>() : grant.allow)
      egress_.access().Add(grant.number, rule);
    services_.push_grants.Apply(grant);
    for (const std::string& feature : grant.features)
      services_.granted_features[feature] += grant.revoked ? -1 : 1;
    accounting_.RaiseRunBudget(grant.revoked ? -grant.dollars : grant.dollars);
    supervisor_->Send(Ok());
  }

  // What cannot be reported must not go on. So when the socket is full, the doors wait for the supervisor.
  void Report(const FromGateway& event) {
    try {
      std::visit([this](const auto& message) { supervisor_->Send(message); }, event);
    } catch (const Error&) {
      _exit(1);
    }
  }

  SupervisorLink* supervisor_;
  std::vector<Fd> fds_;
  GatewaySetup setup_;
  ClientLink client_;
  std::vector<Fd> tally_files_;
  GatewaySecrets secrets_;
  std::list<WidenPolicy> widenings_;
  Services services_;
  Accounting accounting_;
  git::MintedTokens tokens_;
  Router router_;
  Acceptor acceptor_;
  EgressDoor egress_;
  GitDoor* git_ = nullptr;
};

}  // namespace

Task<> Serve(SupervisorLink& supervisor, CertificateAuthority for_providers) {
  Gateway gateway(co_await asio::this_coro::executor, supervisor, std::move(for_providers));
  // Tasks that still point into the gateway must not outlive it.
  const OnExit end([&] {
    shutdown(supervisor.fd(), SHUT_WR);  // It need not wait for our memory to be freed.
    _exit(0);
  });
  co_await gateway.Run();
}

}  // namespace cordon::gateway
