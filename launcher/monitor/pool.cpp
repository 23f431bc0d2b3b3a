#include "launcher/monitor/pool.h"

#include <unistd.h>

#include "common/host/daemon.h"
#include "launcher/supervisor/run.h"

namespace cordon::launcher {
namespace {

// The last subnets are for runs, whatever their shape.
constexpr uint64_t kSpareSubnets = 4;

fs::path WarmFolder(const Instance& instance) { return instance.Runtime() / "warm"; }

// Empty if the fork server, or any part of the cell, goes first.
std::optional<Order> AwaitOrder(const Context& context, Cell& cell, int fork_server) {
  const fs::path address = WarmFolder(context.instance) / std::to_string(getpid());
  const Fd listener = Listen(address);
  const OnExit unlist([&] { unlink(address.c_str()); });
  WriteAll(fork_server, "!", "to the fork server");
  const std::array fds = {fork_server, cell.sandbox->console().runtime.fd(), cell.gateway->channel().fd(),
                          *listener};
  while (AwaitReadable(fds) == *listener) {
    Channel session(Accept(*listener), "another launcher");
    auto handed = session.Receive(Clock::now() + std::chrono::seconds(5));
    if (!handed) continue;  // It lost the race for us.
    cell.sandbox->cgroup().Freeze(false);
    session.Send(Ok{});
    Channel cli(std::move(handed->fds.back()), "the CLI");
    handed->fds.pop_back();
    Caller caller = Caller::Of(cli.fd());
    const RunRequest& request = std::get<RunRequest>(handed->message);
    return Order{std::move(cli), std::move(caller), request, Offered(request, std::move(handed->fds))};
  }
  return std::nullopt;
}

}  // namespace

void StandBy(const Context& context, Fd fork_server) {
  if (ConnectToNetplane(context.instance).Ask<NetworkStatus>(NetworkQuery{}).free_subnets <= kSpareSubnets)
    return;
  MakeFolder(WarmFolder(context.instance), 0700);
  Cell cell(context, Shape(), nullptr);
  cell.WarmUp();
  cell.sandbox->cgroup().Freeze(true);
  auto order = AwaitOrder(context, cell, *fork_server);
  if (!order) return;
  fork_server = {};
  try {
    Run(context, cell, *order, true).Live();
  } catch (const std::exception& error) {
    order->cli.TrySend(Failure{error.what()});
  }
}

bool HandOver(const Instance& instance, const Channel& cli, const RunRequest& request, std::vector<int> fds) {
  fds.push_back(cli.fd());
  std::error_code absent;
  for (const fs::path& address : fs::directory_iterator(WarmFolder(instance), absent)) {
    Channel standby(Connect(address), "a warm sandbox");
    // Whoever removes the name has claimed it. One that has died is passed over.
    if (unlink(address.c_str()) == 0 && standby.TrySend(request, fds) && standby.Receive()) return true;
  }
  return false;
}

size_t CountStandingBy(const Instance& instance) {
  std::error_code absent;
  return std::distance(fs::directory_iterator(WarmFolder(instance), absent), {});
}

}  // namespace cordon::launcher
