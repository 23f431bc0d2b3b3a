// One run's gateway. The launcher starts it, unprivileged, with their channel as its standard input.
#include <unistd.h>

#include <csignal>

#include "gateway/confinement.h"
#include "gateway/gateway.h"

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  cordon::Channel launcher(cordon::Fd(STDIN_FILENO), "the launcher");
  try {
    cordon::gateway::Confine();
    cordon::RunToEnd(cordon::gateway::Serve(launcher));
  } catch (const std::exception& error) {
    launcher.TrySend(cordon::Failure{error.what()});
  }
  return 1;
}
