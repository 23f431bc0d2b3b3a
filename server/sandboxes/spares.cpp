// Sandboxes that are started ahead, so that creating one takes no boot.
#include <algorithm>

#include "client/runs/live_runs.h"
#include "common/base/text.h"
#include "server/sandboxes/sandboxes.h"

namespace cordon::server {
namespace {

constexpr long kSparesOfOneKind = 2;
constexpr size_t kMostSpares = 8;
constexpr std::chrono::minutes kSpareLife{5};
// Booting takes a processor, so the sandbox that took the last one gets a head start.
constexpr std::chrono::milliseconds kSpareDelay{100};

}  // namespace

std::optional<Sandboxes::Spare> Sandboxes::TakeSpare(const TenantPtr& tenant, const SandboxRecord& wanted) {
  const Setup& setup = wanted.setup;
  // A spare would have a workspace as it was minutes ago.
  if (tenant->is_local || !tenant->policy.workspace.path.empty() || !tenant->policy.mounts.empty() ||
      setup.narrowing != Narrowing() || !setup.volumes.empty() || wanted.pauses_on_timeout)
    return std::nullopt;
  spares_.remove_if([](const Spare& spare) {
    return !spare.run.empty() && Clock::now() > spare.started + kSpareLife - kReplyLimit;
  });
  const auto is_alike = [&](const Spare& spare) {
    return spare.key_id == wanted.key_id && spare.image == setup.image;
  };
  const auto ready = std::ranges::find_if(
      spares_, [&](const Spare& spare) { return is_alike(spare) && !spare.run.empty(); });
  std::optional<Spare> taken;
  if (ready != spares_.end()) {
    taken = std::move(*ready);
    spares_.erase(ready);
  }
  if (std::ranges::count_if(spares_, is_alike) < kSparesOfOneKind && spares_.size() < kMostSpares) {
    Detach(executor_, StartSpare(tenant, spares_.insert(spares_.end(), {wanted.key_id, setup.image,
                                                                        NewSandboxId(), "", Clock::now()})));
  }
  return taken;
}

Task<> Sandboxes::StartSpare(TenantPtr tenant, std::list<Spare>::iterator spare) {
  SandboxRecord record;
  record.id = spare->id;
  record.setup.image = spare->image;
  try {
    co_await Sleep(kSpareDelay);
    const Held held = co_await Start(OrderFor(*tenant, record, kSpareLife / std::chrono::milliseconds(1)));
    co_await links_.AskEnvd(held.run, "GET", "/health");
    spare->run = held.run;
  } catch (const std::exception&) {
    spares_.erase(spare);  // The next request meets the same failure, and reports it.
  }
}

Task<> Sandboxes::EndSpares() {
  while (!spares_.empty()) {
    if (spares_.front().run.empty()) {
      co_await Sleep(kSpareDelay);
    } else {
      Detach(executor_, client::KillRun(instance_, spares_.front().run));
      spares_.pop_front();
    }
  }
}

}  // namespace cordon::server
