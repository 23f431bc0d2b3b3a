#include "client/session/gateway_service.h"

#include <boost/asio/this_coro.hpp>

#include "client/host/launcher.h"
#include "client/host/own_network.h"
#include "client/session/git_ssh.h"
#include "client/session/upstream_access.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

constexpr size_t kSocketsAtOnce = 4;

// Shared with each request's task, which may outlive the run.
struct Service {
  std::shared_ptr<SecretsChannel> gateway;
  Signal closing;
  bool is_closed = false;
  size_t requests = 0;
  size_t ssh_sessions = 0;
};

struct Outcome {
  CallerAnswer answer;
  std::vector<Fd> fds;
  std::optional<Process> ssh;
};

using Work = std::function<void(Outcome&)>;

Task<> AwaitExit(const Process& process) { co_await WhenReadable(process.fd()); }

// The work blocks, so it gets a thread, and must own all that it uses.
Task<> AnswerRequest(std::shared_ptr<Service> service, uint64_t number, Work work, bool starts_ssh) {
  const OnExit done([&] { service->ssh_sessions -= starts_ssh ? 1 : 0; });
  const auto outcome = std::make_shared<Outcome>();
  try {
    std::function<void()> step = [outcome, work = std::move(work)] { work(*outcome); };
    co_await RunOffLoop(std::move(step), IfCancelled::kAbandon);
  } catch (const std::exception& error) {
    outcome->answer.failure = error.what();
  }
  --service->requests;
  if (service->is_closed) co_return;
  outcome->answer.number = number;
  service->gateway->Post(outcome->answer, Borrow(outcome->fds));
  outcome->fds.clear();
  for (pollfd room{service->gateway->fd(), POLLOUT, 0}; service->gateway->unsent() > 0;
       service->gateway->Flush())
    co_await WhenReady({&room, 1});
  if (outcome->ssh && !service->is_closed) co_await Race(AwaitExit(*outcome->ssh), service->closing.Wait());
}

class Dispatcher {
 public:
  Dispatcher(Executor executor, const RunPlan& plan, std::shared_ptr<Service> service, TokenMint* mint)
      : executor_(std::move(executor)), plan_(&plan), service_(std::move(service)), mint_(mint) {}

  void operator()(const LookUpHost& request) {
    Start(request.number,
          [request](Outcome& outcome) { outcome.answer.addresses = AddressesOf(request.host); });
  }

  void operator()(const LookUpRecords& request) {
    Start(request.number, [request](Outcome& outcome) {
      outcome.answer.records = Base64(QueryNameServer(request.name, request.type));
    });
  }

  void operator()(const OpenSockets& request) {
    CallerAnswer answer{request.number};
    std::vector<Fd> sockets;
    try {
      while (sockets.size() < kSocketsAtOnce) sockets.push_back(MakeTcpSocket(request.ipv6));
    } catch (const Error& error) {
      answer.failure = error.what();
    }
    service_->gateway->Post(answer, Borrow(sockets));
  }

  void operator()(const StartSsh& request) {
    if (service_->ssh_sessions == kMaxSshSessions) {
      service_->gateway->Post(
          CallerAnswer{.number = request.number,
                       .failure = fmt::format("{} are open already", Count(kMaxSshSessions, "SSH session"))});
      return;
    }
    ++service_->ssh_sessions;
    const auto start = [request, environment = plan_->EnvironmentBesideRun(),
                        git = plan_->policy().git.at(request.repository)](Outcome& outcome) {
      SshProcess ssh = StartGitSsh(environment, git, request.service, request.version_2);
      outcome.ssh.emplace(std::move(ssh.process));
      outcome.fds.push_back(std::move(ssh.socket));
      outcome.fds.push_back(std::move(ssh.errors));
    };
    Start(request.number, start, true);
  }

  void operator()(const RenewKey& request) {
    const auto llm = plan_->policy().llm.find(request.upstream);
    if (llm == plan_->policy().llm.end() || llm->second.login.empty()) service_->gateway->FailAsUnexpected();
    Start(request.number,
          [environment = plan_->EnvironmentBesideRun(), name = llm->first, llm = llm->second](
              Outcome& outcome) { outcome.answer.key = ReadUpstreamKey(environment, name, llm); });
  }

  void operator()(const GitTokenRequest& request) { Mint().Renew(request.repository); }
  void operator()(const GitToken& revoked) { Mint().NoteRevoked(revoked); }

 private:
  TokenMint& Mint() {
    if (!mint_) service_->gateway->FailAsUnexpected();
    return *mint_;
  }

  void Start(uint64_t number, Work work, bool starts_ssh = false) {
    if (++service_->requests > kMaxCallerRequests) service_->gateway->FailAsUnexpected();
    Detach(executor_, AnswerRequest(service_, number, std::move(work), starts_ssh));
  }

  Executor executor_;
  const RunPlan* plan_;
  std::shared_ptr<Service> service_;
  TokenMint* mint_;
};

}  // namespace

Task<> ServeGateway(const RunPlan& plan, std::shared_ptr<SecretsChannel> gateway, TokenMint* mint,
                    std::function<void(const GatewayReady&)> on_widened,
                    std::function<void(const GatewayMemory&)> on_recalled) {
  const Executor executor = co_await asio::this_coro::executor;
  const auto service = std::make_shared<Service>(gateway, Signal(executor));
  const OnExit close([&] {
    service->is_closed = true;
    service->closing.Notify();
  });
  Overloaded handlers{Dispatcher(executor, plan, service, mint),
                      [&](const GatewayReady& ready) { on_widened(ready); },
                      [&](const GatewayMemory& memory) { on_recalled(memory); }};
  while (!gateway->closed()) {
    co_await WhenReadableOrClosed(*gateway, kNever);
    if (const auto request = gateway->TryReceive()) std::visit(handlers, request->message);
  }
  while (true) co_await WhenReadable(-1);
}

}  // namespace cordon::client
