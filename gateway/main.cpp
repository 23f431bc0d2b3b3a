// One run's gateway. The launcher starts it, unprivileged, with their channel as its standard input.
#include <unistd.h>

#include <csignal>
#include <utility>

#include <boost/asio/io_context.hpp>

#include "common/channel.h"
#include "gateway/confinement.h"
#include "gateway/llm_door.h"
#include "gateway/server.h"

namespace cordon::gateway {
namespace {

Task<> ExitAfter(Task<> task) {
  const OnExit end([] { _exit(0); });
  co_await std::move(task);
}

void Serve(Channel& launcher) {
  Confine();
  std::vector<Fd> fds;
  const auto setup = launcher.Expect<GatewaySetup>(&fds);
  Channel cli(std::move(fds.at(1)), "the CLI");
  auto secrets = cli.Expect<GatewaySecrets>();

  asio::io_context loop(1);
  // What cannot be reported must not go on.
  const Journal journal([&](const Message& event) {
    if (!launcher.TrySend(event)) _exit(1);
  });
  Dialer dialer(std::move(secrets.trusted_certificates));
  Router router(journal);
  for (const auto& [provider, policy] : setup.policy.llm) {
    router.Add(provider, std::make_unique<LlmDoor>(policy, secrets.llm.at(provider), dialer, journal));
  }

  Acceptor acceptor(setup.lease.link_index);
  const auto serve = [&](Stream stream) {
    return ServeHttp(std::move(stream), [&](Exchange& exchange) { return router.Serve(exchange); });
  };
  Detach(loop.get_executor(), ExitAfter(acceptor.Run(std::move(fds.at(0)), serve)));
  launcher.Send(Ok{});
  loop.run();
}

}  // namespace
}  // namespace cordon::gateway

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  cordon::Channel launcher(cordon::Fd(STDIN_FILENO), "the launcher");
  try {
    cordon::gateway::Serve(launcher);
  } catch (const std::exception& error) {
    launcher.TrySend(cordon::Failure{error.what()});
  }
  return 1;
}
