#include "server/api/upkeep.h"

namespace cordon::server {
namespace {

// A failure that repeats is reported once.
Task<> Repeat(Service& service, std::chrono::milliseconds interval, Task<> (*chore)(Service&)) {
  std::string last_failure;
  while (true) {
    try {
      co_await chore(service);
      last_failure.clear();
    } catch (const std::exception& error) {
      if (std::exchange(last_failure, error.what()) != error.what())
        service.sandboxes.environment().Notify(error.what());
    }
    co_await Sleep(interval);
  }
}

Task<> TendSandboxes(Service& service) { return service.sandboxes.Tend(service.keys); }

// In a cluster this can wait for the shared storage, so it is apart from the sandboxes' chores.
Task<> RemoveUnused(Service& service) {
  co_await service.builds.ForgetOld();
  co_await service.templates.RemoveOrphans(service.keys);
  co_await service.volumes.RemoveOrphans(service.keys);
}

Task<> ContinueInterrupted(Service& service) { return service.sandboxes.ContinueInterrupted(service.keys); }

Task<> TendShelf(Service& service) { return service.sandboxes.TendShelf(service.keys); }

Task<> ProbeNodes(Service& service) {
  service.cluster->peers().Probe(service.cluster->others());
  co_return;
}

}  // namespace

Task<> KeepUp(Service& service) {
  using std::chrono::seconds;
  Task<> sandboxes = client::Both(Repeat(service, seconds(2), TendSandboxes),
                                  Repeat(service, seconds(2), ContinueInterrupted));
  Task<> own = client::Both(std::move(sandboxes), Repeat(service, seconds(2), RemoveUnused));
  if (!service.cluster) return own;
  Task<> others =
      client::Both(Repeat(service, seconds(1), TendShelf), Repeat(service, seconds(1), ProbeNodes));
  return client::Both(client::Both(std::move(own), std::move(others)), service.cluster->KeepInSync());
}

}  // namespace cordon::server
