// How sandboxes go from one node of a cluster to another, by way of the shelf.
#include <algorithm>
#include <thread>

#include "client/runs/live_runs.h"
#include "client/runs/stored_runs.h"
#include "client/workspace/project.h"
#include "server/base/api_error.h"
#include "server/sandboxes/sandboxes.h"
#include "server/sandboxes/turns.h"

namespace cordon::server {
namespace {

// One that was claimed and not resumed goes back after this, so that it does not depend on this node.
constexpr std::chrono::seconds kClaimKept{10};
constexpr std::chrono::seconds kRetryInterval{5};

std::string MovedSnapshot(const std::string& sandbox) { return "moved-" + sandbox; }

// Blocks.
void ExportRun(const Instance& instance, const client::Environment& environment, const StoredRun& run,
               const fs::path& folder) {
  const std::string snapshot = MovedSnapshot(run.name);
  RemoveLocalSnapshot(instance, snapshot);
  const OnExit tidy([&] { BestEffort([&] { RemoveLocalSnapshot(instance, snapshot); }); });
  {
    client::SnapshotDraft draft(instance, snapshot);
    draft.Publish(client::SaveRun(instance, environment, run,
                                  run.is_live ? client::Saving::kFiles : client::Saving::kMemory, draft));
  }
  fs::remove_all(folder);
  MakeFolder(folder, 0700);
  ExportToFile(instance, snapshot, folder / Shelf::kSnapshot);
  const fs::path tallies = client::SavedRun::Find(instance, run.id) / client::SavedRun::kTallies;
  if (fs::exists(tallies)) StoreFile(folder / Shelf::kTallies, ReadFile(tallies));
}

}  // namespace

// What a crash left claimed stays so for now, as its holder may be about to have it running.
void Sandboxes::ReadOldClaims() {
  for (const std::string& id : cluster_->shelf().Claimed()) {
    auto record = sandboxes_.contains(id) ? std::nullopt : cluster_->shelf().Claim(id);
    record ? AddClaimed(std::move(*record)) : cluster_->shelf().Remove(id);
    BestEffort([&] { RemoveLocalSnapshot(instance_, MovedSnapshot(id)); });
  }
}

void Sandboxes::AddClaimed(SandboxRecord record) {
  const std::string id = record.id;
  sandboxes_[id] = std::make_shared<Sandbox>(std::move(record));
  sandboxes_[id]->claimed = Clock::now();
}

Task<> Sandboxes::RefreshClaimed(Sandbox& sandbox) {
  SandboxRecord record = sandbox.record;
  try {
    const StoredRun run = co_await client::FindStoredRun(instance_, record.id);
    // A move that was cut short has left it, and the export has taken its place.
    if (run.work.is_paused) co_await client::RunOffLoop([&] { client::DiscardPaused(instance_, run.id); });
    if (!run.is_live) co_return;
    record.run = run.id;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    co_return;
  }
  co_await Configure(record);  // Its export must stay until the restore is known to have worked.
  co_await NoteResumed(sandbox, record.run, record.is_interrupted ? record.TimeLeftMs() : record.timeout_ms);
}

void Sandboxes::CountInto(NodeState& node) const {
  for (const auto& [key, count] : admitted_) {
    if (count > 0) node.keys[key] = {count, NowMs() + static_cast<int64_t>(kTimeToStartMs), count};
  }
  for (const auto& [id, sandbox] : sandboxes_) {
    const SandboxRecord& record = sandbox->record;
    node.holds[id] = record.key_id;
    if (record.state == State::kEnded) continue;
    KeyUse& use = node.keys[record.key_id];
    ++use.stored;
    if (record.state != State::kRunning) continue;
    ++use.live;
    use.live_until_ms = std::max(use.live_until_ms, record.end_ms);
  }
  node.holds.insert(claiming_.begin(), claiming_.end());
}

Task<> Sandboxes::Announce() {
  if (cluster_) co_await cluster_->TryToSync();
}

Task<bool> Sandboxes::IsHere(std::string id) {
  while (claiming_.contains(id) || (sandboxes_.contains(id) && sandboxes_.at(id)->is_moving))
    co_await changed_.Wait();
  co_return sandboxes_.contains(id);
}

Task<> Sandboxes::Claim(std::string id) {
  if (sandboxes_.contains(id) || !claiming_.emplace(id, cluster_->OwnerOf(id)).second) co_return;
  const OnExit done([&] {
    claiming_.erase(id);
    changed_.Notify();
  });
  co_await cluster_->Sync();  // First, so that there is no moment at which it seems to be nowhere.
  std::optional<SandboxRecord> record = co_await client::OffLoop([&] { return cluster_->shelf().Claim(id); });
  if (record) AddClaimed(std::move(*record));
}

Task<> Sandboxes::ClaimOfSession(std::string session, std::string id) {
  if (!cluster_ || sandboxes_.contains(id)) co_return;
  co_await cluster_->Sync();
  const std::map<std::string, SandboxRecord> shelved = cluster_->shelved();
  for (const auto& [other, record] : shelved) {
    if (record.mcp_session == session && (id.empty() || other == id)) co_await Claim(other);
  }
}

Task<> Sandboxes::RemoveClaimed(Sandbox& sandbox) {
  sandbox.claimed.reset();
  co_await client::RunOffLoop([&] { BestEffort([&] { cluster_->shelf().Remove(sandbox.record.id); }); });
}

Task<Held> Sandboxes::StartClaimed(HoldOrder order) {
  const fs::path folder = cluster_->shelf().FolderOf(order.name);
  order.snapshot = MovedSnapshot(order.name);
  order.paused_run.clear();
  std::optional<Held> held;
  std::exception_ptr failure;
  try {
    co_await client::RunOffLoop([&] {
      ImportFromFile(instance_, folder / Shelf::kSnapshot, order.snapshot);
      if (fs::exists(folder / Shelf::kTallies)) {
        WriteFile(client::SnapshotsFolder(instance_) / order.snapshot / client::SavedRun::kTallies,
                  ReadFile(folder / Shelf::kTallies), 0600);
      }
    });
    held.emplace(co_await Start(order));
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  co_await client::RunOffLoop([&] { BestEffort([&] { RemoveLocalSnapshot(instance_, order.snapshot); }); });
  if (failure) std::rethrow_exception(failure);
  co_return std::move(*held);
}

Task<> Sandboxes::ContinueIfInterrupted(TenantPtr tenant, SandboxPtr sandbox) {
  SandboxRecord& record = sandbox->record;
  if (!record.WaitsToGoOn()) co_return;
  const Turn turn = co_await AwaitTurn(sandbox);
  co_await RefreshInTurn(*sandbox);
  if (!record.WaitsToGoOn()) co_return;
  try {
    if (NowMs() < record.end_ms)
      co_return co_await ResumeInTurn(*tenant, *sandbox, record.TimeLeftMs(), true);
    if (!record.pauses_on_timeout) co_return co_await KillInTurn(*sandbox);
  } catch (const Error& error) {
    if (error.code() != Code::kCannotRestore && error.code() != Code::kDamaged) throw;
    environment_->Notify(fmt::format("sandbox {} stays paused: {}", record.id, error.what()));
  }
  record.is_interrupted = false;
  record.end_ms = std::min(record.end_ms, NowMs());
  co_await client::RunOffLoop([&] { sandbox->claimed ? cluster_->shelf().Seal(record) : Store(record); });
}

Task<bool> Sandboxes::TryToContinue(TenantPtr tenant, SandboxPtr sandbox) {
  const std::string id = sandbox->record.id;
  try {
    co_await ContinueIfInterrupted(tenant, sandbox);
    co_return true;
  } catch (const Error& error) {
    if (sandbox->has_moved) co_return true;
    if (ApiError::Of(error).status() != 429)
      environment_->Notify(fmt::format("sandbox {} cannot go on yet: {}", id, error.what()));
    next_resume_[id] = After(2 * kRetryInterval);
    // Each try reads a whole export, so a full node makes few. The others' turn comes before this one's.
    if (cluster_ && IsLackOfRoom(error.code())) {
      for (const auto& [other, record] : cluster_->shelved())
        next_resume_.emplace(other, After(kRetryInterval));
    }
  }
  co_return false;
}

Task<> Sandboxes::ContinueInterrupted(Keys& keys) {
  std::erase_if(next_resume_, [](const auto& entry) { return entry.second < Clock::now(); });
  const std::map<std::string, SandboxPtr> listed = sandboxes_;
  for (const auto& [id, sandbox] : listed) {
    const TenantPtr tenant = sandbox->record.WaitsToGoOn() ? keys.WithId(sandbox->record.key_id) : nullptr;
    if (!tenant || sandbox->is_changing || next_resume_.contains(id) || (cluster_ && cluster_->is_leaving()))
      continue;
    co_await TryToContinue(tenant, sandbox);
  }
}

Task<> Sandboxes::MoveOffNode(Sandbox& sandbox) {
  SandboxRecord& record = sandbox.record;
  try {
    if (record.state == State::kRunning) co_await PauseInTurn(sandbox, true, true);
  } catch (const Error& error) {
    if (error.code() != Code::kCannotSave) throw;
    environment_->Notify(fmt::format("sandbox {} moves with only its files: {}", record.id, error.what()));
    record.pause_keeps_memory = false;
  }
  SandboxRecord shelved = record;
  shelved.state = State::kPaused;
  shelved.run.clear();
  const StoredRun run = co_await client::FindStoredRun(instance_, record.run);
  co_await client::RunOffLoop([&] {
    ExportRun(instance_, *environment_, run, cluster_->shelf().FolderOf(record.id));
    cluster_->shelf().Seal(shelved);
    files_.Remove(record.id);
    files_.AwaitRemovals();  // Or a power cut could leave it both here and on the shelf.
  });
  sandbox.claimed = Clock::now();
  record = std::move(shelved);
  if (run.is_live) co_await client::KillRun(instance_, run.id, client::KillWait::kUntilDead);
  co_await client::RunOffLoop([&] { client::DiscardPaused(instance_, run.id); });
}

Task<> Sandboxes::Shelve(SandboxPtr sandbox) {
  const Turn turn = co_await AwaitTurn(sandbox);
  co_await RefreshInTurn(*sandbox);
  if (sandbox->record.state == State::kEnded) co_return;
  sandbox->is_moving = true;
  const OnExit done([&] { sandbox->is_moving = false; });
  if (!sandbox->claimed) co_await MoveOffNode(*sandbox);
  co_await client::RunOffLoop([&] { cluster_->shelf().Release(sandbox->record.id); });
  sandbox->has_moved = true;
  sandboxes_.erase(sandbox->record.id);
  co_await Announce();
}

Task<> Sandboxes::TakeOverShelved(TenantPtr tenant, std::string id) {
  co_await Claim(id);
  if (!sandboxes_.contains(id)) co_return;
  const SandboxPtr sandbox = sandboxes_.at(id);
  if (!tenant) co_return co_await Kill(sandbox);
  const bool is_settled = co_await TryToContinue(tenant, sandbox);
  if (!is_settled && sandbox->claimed) co_await Shelve(sandbox);  // Another node may have room.
}

Task<> Sandboxes::TendShelf(Keys& keys) {
  const std::map<std::string, SandboxPtr> listed = sandboxes_;
  for (const auto& [id, sandbox] : listed) {
    if (!sandbox->claimed || sandbox->is_changing || Clock::now() < *sandbox->claimed + kClaimKept) continue;
    sandbox->claimed = Clock::now();  // So that one which fails does not hold up the rest each time.
    co_await Refresh(sandbox);
    if (sandbox->claimed) co_await Shelve(sandbox);
  }
  const std::map<std::string, SandboxRecord> shelved = cluster_->shelved();
  for (const auto& [id, record] : shelved) {
    if (cluster_->is_leaving() || next_resume_.contains(id) || !cluster_->shelved().contains(id)) continue;
    const TenantPtr tenant = keys.WithId(record.key_id);
    // An MCP session's sandboxes must be on one node, so they wait for its next call.
    const bool is_due = record.WaitsToGoOn() && (record.mcp_session.empty() || record.end_ms < NowMs());
    if (cluster_->IsKeyDeleted(record.key_id) || (tenant && is_due)) co_await TakeOverShelved(tenant, id);
  }
}

Task<> Sandboxes::ShelveFrom(std::vector<SandboxPtr>& queue, std::string& failure) {
  while (!queue.empty()) {
    const SandboxPtr sandbox = std::move(queue.back());
    queue.pop_back();
    try {
      Task<> move = sandbox->record.is_for_build ? Kill(sandbox) : Shelve(sandbox);
      co_await std::move(move);
    } catch (const std::exception& error) {
      if (!sandbox->has_moved && sandbox->record.state != State::kEnded)
        failure = fmt::format("sandbox {}: {}", sandbox->record.id, error.what());
    }
  }
}

Task<> Sandboxes::Drain() {
  const auto is_starting = [](const auto& count) { return count.second > 0; };
  while (!claiming_.empty() || std::ranges::any_of(admitted_, is_starting))
    co_await Sleep(std::chrono::milliseconds(50));
  co_await EndSpares();
  while (true) {
    std::vector<SandboxPtr> queue;
    for (const auto& [id, sandbox] : sandboxes_) {
      if (sandbox->record.state != State::kEnded) queue.push_back(sandbox);
    }
    if (queue.empty()) co_return;
    // The running ones go first, as they would be lost if the time ran out.
    std::ranges::partition(queue,
                           [](const SandboxPtr& sandbox) { return sandbox->record.state == State::kPaused; });
    std::string failure;
    std::optional<Task<>> workers = ShelveFrom(queue, failure);
    for (unsigned more = 1; more < std::thread::hardware_concurrency(); ++more)
      workers.emplace(client::Both(std::move(*workers), ShelveFrom(queue, failure)));
    co_await std::move(*workers);
    if (failure.empty()) continue;
    environment_->Notify(
        fmt::format("not all sandboxes could leave, so the drain will try again; {}", failure));
    co_await Sleep(kRetryInterval);
  }
}

}  // namespace cordon::server
