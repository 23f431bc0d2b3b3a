// One run's gateway. The launcher starts it, unprivileged, with their channel as its standard input.
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "common/base/units.h"
#include "common/sys/process.h"
#include "gateway/confinement.h"
#include "gateway/gateway.h"

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  // Or the memory of each call would go back to the kernel, and be faulted in again for the next.
  mallopt(M_MMAP_THRESHOLD, 2 * cordon::kMiB);
  mallopt(M_TRIM_THRESHOLD, 4 * cordon::kMiB);
  cordon::Channel launcher(cordon::Fd(STDIN_FILENO), "the launcher");
  try {
    cordon::RequestShortTimeSlice();
    cordon::gateway::Confine();
    cordon::RunToEnd(cordon::gateway::Serve(launcher));
  } catch (const std::exception& error) {
    launcher.TrySend(cordon::Failure{error.what()});
  }
  return 1;
}
