// One run's gateway. The monitor starts it, unprivileged, with their channel as its standard input.
#include <malloc.h>
#include <sys/prctl.h>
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
  cordon::gateway::SupervisorLink supervisor(cordon::Fd(STDIN_FILENO), "the supervisor");
  try {
    cordon::RequestShortTimeSlice();
    cordon::Check(prctl(PR_SET_DUMPABLE, 0), "forbid core dumps and tracing");
    auto authority =
        cordon::gateway::CertificateAuthority::MakeInChild(cordon::gateway::UsualProviderHosts());
    cordon::gateway::Confine();
    cordon::RunToEnd(cordon::gateway::Serve(supervisor, std::move(authority)));
  } catch (const std::exception& error) {
    supervisor.Post(cordon::Failure::Of(error));
  }
  return 1;
}
