// One run's supervisor. Its monitor starts it, unprivileged, with their channel as its standard input.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "common/base/text.h"
#include "common/sys/landlock.h"
#include "common/sys/process.h"
#include "launcher/shared/confinement.h"
#include "launcher/supervisor/supervisor.h"

namespace cordon::launcher {
namespace {

// It can open no file and start no process. With no way to change a descriptor's flags, to write at an
// offset or to truncate, it can only append to the record.
void Confine() {
  const rlimit most{512 * kMiB, 512 * kMiB};
  for (const auto resource : {RLIMIT_AS, RLIMIT_FSIZE}) setrlimit(resource, &most);  // It may be lower.
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  RestrictFiles({});
  BasicFilter()
      .Allow("accept4 recvfrom sendto shutdown")
      .Allow("dup2 dup3", {ArgumentBits(1, 0xffffffff, STDERR_FILENO)})
      .Allow("socketpair",
             {ArgumentBits(1, 0xf, SOCK_STREAM)})  // Connected for good, unlike a datagram pair.
      .Load();
}

// Returns once a run has the sandbox. Until then, the monitor may have the init mount folders ahead.
MonitorChannel::Incoming AwaitAssignment(MonitorChannel& monitor, SandboxHandle& sandbox) {
  sandbox.AwaitBoot();
  while (true) {
    monitor.Send(Ok{});
    auto incoming = monitor.Receive(kNever);
    if (!incoming) std::_Exit(0);
    if (incoming->As<Assign>()) return std::move(*incoming);
    sandbox.init().Ask<Ok>(monitor.Unwrap<SetUpMounts>(std::move(incoming)));
    sandbox.trace().Take();
  }
}

void Serve(MonitorChannel& monitor) {
  std::vector<Fd> fds;
  auto settings = monitor.Expect<Supervise>(&fds, kNever);
  SandboxHandle sandbox(std::move(settings), std::move(fds));
  std::optional<MonitorChannel::Incoming> assignment;
  try {
    assignment = AwaitAssignment(monitor, sandbox);
  } catch (const std::exception& error) {
    if (!sandbox.handles().client) throw;
    Channel<FromSupervisor, ToSupervisor>(std::move(sandbox.handles().client), "the client")
        .Send(Failure::Of(error));
    return;
  }
  Check(dup2(STDOUT_FILENO, STDERR_FILENO),
        "close stderr");  // The daemon's log is not for what an agent may have a hand in.

  FdQueue handed(std::move(assignment->fds));
  Fd record = handed.Take();
  if (!sandbox.handles().client) sandbox.handles().client = handed.Take();
  RunState run(monitor, sandbox, std::move(*assignment->As<Assign>()), std::move(record));
  Supervisor(run).Run();
}

}  // namespace
}  // namespace cordon::launcher

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    cordon::launcher::MonitorChannel monitor(cordon::Fd(STDIN_FILENO), "the run's monitor");
    cordon::RequestShortTimeSlice();
    cordon::launcher::Confine();
    cordon::launcher::Serve(monitor);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cordon-supervisor: %s\n", cordon::Printable(error.what()).c_str());
    return 1;
  }
}
