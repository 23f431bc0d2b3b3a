#include "server/sandboxes/review.h"

#include "client/changes/patch.h"
#include "client/runs/stored_runs.h"
#include "server/base/api_error.h"

namespace cordon::server {

Task<std::string> PatchOf(const Sandboxes& sandboxes, const Tenant& tenant, std::string run, size_t limit) {
  if (tenant.policy.workspace.path.empty() || tenant.policy.workspace.in_place)
    Refuse(409, "a sandbox has a diff only if it has a copy-on-write --workspace");
  const StoredRun stored = co_await client::FindStoredRun(sandboxes.instance(), std::move(run));
  std::string patch;
  co_await client::RunOffLoop([&] {
    const client::KeptChanges kept(sandboxes.instance(), sandboxes.environment(), stored, false);
    client::WritePatch(client::Review(kept, {}), client::PatchForm::kText, [&](std::string_view piece) {
      patch += piece;
      if (patch.size() > limit) Refuse(413, "the diff is larger than {}", FormatSize(limit));
    });
  });
  co_return patch;
}

}  // namespace cordon::server
