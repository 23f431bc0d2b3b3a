#include "server/sandboxes/sandboxes.h"

#include <algorithm>
#include <set>

#include "client/runs/live_runs.h"
#include "client/runs/stored_runs.h"
#include "client/session/holder.h"
#include "client/workspace/project.h"
#include "common/base/text.h"
#include "server/base/api_error.h"
#include "server/sandboxes/turns.h"

namespace cordon::server {
namespace {

constexpr size_t kMostWaitingToStart = 512;
// So that its report and its diff can still be read.
constexpr int64_t kEndedKeptMs = 86'400'000;

[[noreturn]] void RefuseAsAbsent(const std::string& id) {
  Refuse(404, "sandbox {} was not found", id.substr(0, 64));
}

void RequireRunning(const SandboxRecord& record) {
  if (record.state == State::kEnded) RefuseAsAbsent(record.id);
  if (record.state == State::kPaused) Refuse(409, "sandbox {} is paused; connect to it first", record.id);
}

void RequireMovable(const Policy& policy) {
  if (!policy.workspace.path.empty() || !policy.mounts.empty() || !policy.caches.empty())
    Refuse(501, "this key has a workspace, a mount or a cache, with which no sandbox can move between nodes");
}

// An ended sandbox is kept only to find its run by.
void MarkEnded(SandboxRecord& record) {
  record.state = State::kEnded;
  record.setup = {};
  record.metadata.clear();
}

}  // namespace

Sandboxes::Sandboxes(const Executor& executor, Instance instance, const client::Environment& environment,
                     fs::path state, Cluster* cluster)
    : executor_(executor),
      instance_(std::move(instance)),
      environment_(&environment),
      state_(std::move(state)),
      cluster_(cluster),
      files_(state_ / "sandboxes"),
      links_(instance_),
      changed_(executor) {
  MakeFolder(state_ / "tenants", 0700);
  for (SandboxRecord& record : files_.ReadAll()) {
    const std::string id = record.id;
    sandboxes_[id] = std::make_shared<Sandbox>(std::move(record));
    sandboxes_[id]->is_abandoned = sandboxes_[id]->record.is_for_build;
  }
  if (cluster_) ReadOldClaims();
}

// Only one that is or may become paused outlives a reboot.
void Sandboxes::Store(const SandboxRecord& record) const {
  record.state == State::kPaused || record.pauses_on_timeout ? files_.Store(record.id, record)
                                                             : files_.StoreWithoutSync(record.id, record);
}

SandboxPtr Sandboxes::Find(const Tenant& tenant, const std::string& id, bool may_have_ended) const {
  const auto found = sandboxes_.find(id);
  if (found == sandboxes_.end() || found->second->record.key_id != tenant.key.id ||
      (found->second->record.state == State::kEnded && !may_have_ended))
    RefuseAsAbsent(id);
  return found->second;
}

Task<Sandboxes::Turn> Sandboxes::AwaitTurn(SandboxPtr sandbox) {
  while (sandbox->is_changing) co_await changed_.Wait();
  if (sandbox->has_moved) RefuseAsMoving();
  co_return Turn(std::move(sandbox), changed_);
}

std::optional<std::string> Sandboxes::FindExcess(const Key& key, bool is_new, KeyUse elsewhere) const {
  uint64_t live = elsewhere.live + admitted_.at(key.id);
  uint64_t stored = elsewhere.stored + admitted_.at(key.id);
  for (const auto& [id, sandbox] : sandboxes_) {
    if (sandbox->record.key_id != key.id || sandbox->record.state == State::kEnded) continue;
    live += sandbox->record.state == State::kRunning ? 1 : 0;
    ++stored;
  }
  if (live > key.max_live)
    return fmt::format("this key has {} running sandboxes, which is its most", live - 1);
  if (is_new && stored > key.max_stored)
    return fmt::format("this key has {} sandboxes, which is its most", stored - 1);
  return std::nullopt;
}

Task<Sandboxes::Admission> Sandboxes::Admit(const Tenant& tenant, bool is_new) {
  constexpr int kTries = 4;
  const Key& key = tenant.key;
  if (cluster_) RequireMovable(tenant.policy);
  for (int tries = 1;; ++tries) {
    if (cluster_) cluster_->RequireStaying();
    Admission admission(admitted_[key.id]);
    if (const auto excess = FindExcess(key, is_new, {})) Refuse(429, "{}", *excess);
    if (!cluster_) co_return admission;
    co_await cluster_->Sync();
    const auto excess = FindExcess(key, is_new, cluster_->UseElsewhere(key.id));
    if (!excess) co_return admission;
    admission.End();
    co_await Announce();
    if (tries == kTries) Refuse(429, "{}", *excess);
    // Two nodes that want the last place both give way, so they must not try again together.
    co_await Sleep(std::chrono::milliseconds(std::stoi(RandomHex(1), nullptr, 16) / 4));
  }
}

HoldOrder Sandboxes::OrderFor(const Tenant& tenant, const SandboxRecord& record, uint64_t timeout_ms) const {
  HoldOrder order{record.id, {tenant.key.policy}, record.setup.narrowing};
  order.is_local = tenant.is_local;
  if (tenant.is_local) return order;
  order.project = ProjectOf(tenant.key.id);
  order.total_budget = tenant.key.total_budget;
  order.tallies = TalliesOfKey(state_, tenant.key.id);
  order.is_budget_split = cluster_ != nullptr;
  client::FlagValues flags = {{"root", {""}},
                              {"timeout", {fmt::format("{}ms", timeout_ms)}},
                              {"on-timeout", {record.pauses_on_timeout ? "pause" : "kill"}}};
  if (!record.setup.image.empty()) flags["image"] = {record.setup.image};
  for (const auto& [path, volume] : record.setup.volumes)
    flags["cache"].push_back(fmt::format("{}{}:{}", client::kVolumePrefix, volume, path));
  order.layers.push_back({"/", {}, std::move(flags)});
  return order;
}

Task<Held> Sandboxes::Start(HoldOrder order) {
  if (waiting_ >= kMostWaitingToStart) Refuse(429, "too many sandboxes are waiting to start");
  ++waiting_;
  const OnExit served([this] { --waiting_; });
  while (starting_ >= client::StartsAtOnce()) co_await changed_.Wait();
  ++starting_;
  const OnExit started([this] {
    --starting_;
    changed_.Notify();
  });
  co_return co_await StartHolder(*environment_, std::move(order));
}

Task<Held> Sandboxes::StartFrom(const Tenant& tenant, const SandboxRecord& record, const Template& from,
                                bool& has_memory) {
  HoldOrder order = OrderFor(tenant, record, kTimeToStartMs);
  order.snapshot = from.Snapshot();
  if (cluster_ && !order.snapshot.empty()) co_await cluster_->snapshots().Fetch(order.snapshot);
  has_memory = !order.snapshot.empty() && client::StoredSnapshot(instance_, order.snapshot).note().memory;
  try {
    co_return co_await Start(order);
  } catch (const Error& error) {
    // A built template can do without its memory, as it has its start command.
    if (error.code() != Code::kCannotRestore || !from.sandbox.empty()) throw;
  }
  has_memory = false;
  order.takes_only_files = true;
  co_return co_await Start(order);
}

Task<> Sandboxes::MoveEnd(SandboxRecord& record, uint64_t from_now_ms) {
  const int64_t end_ms = NowMs() + static_cast<int64_t>(from_now_ms);
  co_await client::ExtendTimeLimit(instance_, record.run, std::max<uint64_t>(from_now_ms, 1), true);
  record.end_ms = end_ms;
}

Task<> Sandboxes::Configure(const SandboxRecord& record) {
  json::object defaults;
  defaults["envVars"] = Encode(record.setup.variables);
  defaults["defaultUser"] = record.setup.user;
  defaults["defaultWorkdir"] = record.setup.folder;
  co_await links_.AskEnvd(record.run, "POST", "/init", ToJson(defaults));
}

Task<> Sandboxes::RunStartCommand(const SandboxRecord& record) {
  const Setup& setup = record.setup;
  if (setup.start_command.empty()) co_return;
  CommandOrder order;
  order.exec.run = record.run;
  order.exec.command =
      ShellCommand(R"(cd "${1:-$HOME}" && setsid -f bash -lc "$0" </dev/null >/tmp/start.log 2>&1)");
  order.exec.command.push_back(setup.start_command);
  order.exec.command.push_back(setup.folder);
  order.exec.env = setup.variables;
  order.exec.user = setup.user.empty() ? "user" : setup.user;
  const Completed started = co_await Run(std::move(order));
  if (started.status != 0) Refuse(400, "the start command did not start: {}", started.output);
}

Task<SandboxPtr> Sandboxes::Adopt(const Tenant& tenant, Admission& admission, SandboxRecord record, Held held,
                                  bool has_memory) {
  record.run = held.run;
  record.state = State::kRunning;
  record.started_ms = NowMs();
  std::exception_ptr failure;
  try {
    if (!tenant.is_local) co_await client::Both(Configure(record), MoveEnd(record, record.timeout_ms));
    if (!has_memory) co_await RunStartCommand(record);
    Store(record);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (failure) {
    Detach(executor_, client::KillRun(instance_, held.run));
    std::rethrow_exception(failure);
  }
  const std::string id = record.id;
  const SandboxPtr sandbox = sandboxes_[id] =
      std::make_shared<Sandbox>(std::move(record), false, std::move(held.lifeline));
  admission.End();
  co_await Announce();
  co_return sandbox;
}

Task<SandboxPtr> Sandboxes::Create(TenantPtr tenant, SandboxRecord wanted, Template from) {
  Admission admission = co_await Admit(*tenant, true);
  wanted.key_id = tenant->key.id;
  wanted.template_id = from.id;
  wanted.template_name = from.name;
  if (const auto spare = from.Snapshot().empty() ? TakeSpare(tenant, wanted) : std::nullopt) {
    wanted.id = spare->id;
    Held held;
    held.run = spare->run;
    try {
      co_return co_await Adopt(*tenant, admission, wanted, std::move(held), false);
    } catch (const Error& error) {
      if (error.code() != Code::kNotFound) throw;  // Otherwise someone has killed it.
    }
  }
  wanted.id = NewSandboxId();
  bool has_memory = false;
  Held held = co_await StartFrom(*tenant, wanted, from, has_memory);
  co_return co_await Adopt(*tenant, admission, std::move(wanted), std::move(held), has_memory);
}

Task<> Sandboxes::StartFork(TenantPtr tenant, SandboxRecord record, HoldOrder order, Forked& result) {
  try {
    Admission admission = co_await Admit(*tenant, true);
    Held held = co_await Start(std::move(order));
    result = co_await Adopt(*tenant, admission, std::move(record), std::move(held), true);
  } catch (const std::exception& error) {
    const ApiError told = ApiError::Of(error);
    if (told.status() >= 500) environment_->Notify(error.what());
    result = Failure{Code::kRefused, told.what(), {{"status", std::to_string(told.status())}}};
  }
}

Task<std::vector<Sandboxes::Forked>> Sandboxes::Fork(TenantPtr tenant, SandboxPtr parent, uint64_t count,
                                                     uint64_t timeout_ms) {
  std::optional<client::SnapshotDraft> draft;
  client::SaveRequest request;
  client::SnapshotNote note;
  {
    const Turn turn = co_await AwaitTurn(parent);
    RequireRunning(parent->record);
    co_await client::RunOffLoop([&] { request.folder = draft.emplace(instance_).folder(); });
    request.for_forks = true;
    links_.CloseAllTo(parent->record.run);
    note = co_await client::RequestSave(instance_, parent->record.run, request);
  }
  std::vector<Forked> results(count);
  std::optional<Task<>> all;
  for (Forked& result : results) {
    SandboxRecord record = parent->record;
    record.id = NewSandboxId();
    record.timeout_ms = timeout_ms;
    HoldOrder order = OrderFor(*tenant, record, kTimeToStartMs);
    order.draft = request.folder;
    order.drafts_note = note;
    Task<> one = StartFork(tenant, std::move(record), std::move(order), result);
    all.emplace(all ? client::Both(std::move(*all), std::move(one)) : std::move(one));
  }
  if (all) co_await std::move(*all);
  co_await client::RunOffLoop([&] { draft.reset(); });
  co_return results;
}

Task<> Sandboxes::Save(SandboxPtr sandbox, std::string snapshot, client::Saving saving) {
  const Turn turn = co_await AwaitTurn(sandbox);
  RequireRunning(sandbox->record);
  const StoredRun run = co_await client::FindStoredRun(instance_, sandbox->record.run);
  links_.CloseAllTo(run.id);
  co_await client::RunOffLoop([&] {
    client::SnapshotDraft draft(instance_, snapshot);
    draft.Publish(client::SaveRun(instance_, *environment_, run, saving, draft));
  });
}

Task<> Sandboxes::SetTimeout(SandboxPtr sandbox, uint64_t from_now_ms) {
  const Turn turn = co_await AwaitTurn(sandbox);
  if (sandbox->record.state != State::kRunning) RefuseAsAbsent(sandbox->record.id);
  co_await MoveEnd(sandbox->record, from_now_ms);
  Store(sandbox->record);
}

Task<> Sandboxes::PauseInTurn(Sandbox& sandbox, bool keeps_memory, bool is_interruption) {
  SandboxRecord& record = sandbox.record;
  record.is_interrupted = is_interruption;
  record.pause_keeps_memory = keeps_memory;
  files_.Store(record.id, record);
  links_.CloseAllTo(record.run);
  co_await client::RequestPause(instance_, record.run);
  record.state = State::kPaused;
  if (!is_interruption) record.end_ms = NowMs();
  Store(record);
}

Task<bool> Sandboxes::Pause(SandboxPtr sandbox, bool keeps_memory) {
  const Turn turn = co_await AwaitTurn(sandbox);
  if (sandbox->record.WaitsToGoOn() && !sandbox->claimed) {
    sandbox->record.is_interrupted = false;
    Store(sandbox->record);
    co_return true;
  }
  if (sandbox->record.state == State::kPaused) co_return false;
  RequireRunning(sandbox->record);
  co_await PauseInTurn(*sandbox, keeps_memory);
  co_await Announce();
  co_return true;
}

Task<> Sandboxes::NoteResumed(Sandbox& sandbox, std::string run, uint64_t timeout_ms) {
  SandboxRecord& record = sandbox.record;
  record.run = std::move(run);
  record.state = State::kRunning;
  record.end_ms = NowMs() + static_cast<int64_t>(timeout_ms);
  record.pause_keeps_memory.reset();
  record.is_interrupted = false;
  Store(record);
  if (sandbox.claimed) co_await RemoveClaimed(sandbox);
  co_await client::Both(Configure(record), MoveEnd(record, timeout_ms));
}

Task<> Sandboxes::ResumeInTurn(const Tenant& tenant, Sandbox& sandbox, uint64_t timeout_ms,
                               bool takes_memory) {
  SandboxRecord& record = sandbox.record;
  Admission admission = co_await Admit(tenant, false);
  HoldOrder order = OrderFor(tenant, record, timeout_ms + kTimeToStartMs);
  order.paused_run = record.run;
  order.takes_only_files = !takes_memory || !record.pause_keeps_memory.value_or(record.timeout_keeps_memory);
  Task<Held> start = sandbox.claimed ? StartClaimed(order) : Start(order);
  const Held held = co_await std::move(start);
  admission.End();
  if (!record.is_interrupted) record.started_ms = NowMs();
  co_await NoteResumed(sandbox, held.run, timeout_ms);
  if (order.takes_only_files) co_await RunStartCommand(record);
}

Task<bool> Sandboxes::Resume(TenantPtr tenant, SandboxPtr sandbox, uint64_t timeout_ms, bool takes_memory) {
  const Turn turn = co_await AwaitTurn(sandbox);
  co_await RefreshInTurn(*sandbox);
  if (sandbox->record.state == State::kEnded) RefuseAsAbsent(sandbox->record.id);
  if (sandbox->record.state == State::kRunning) co_return false;
  co_await ResumeInTurn(*tenant, *sandbox, timeout_ms, takes_memory);
  co_return true;
}

Task<> Sandboxes::Narrow(TenantPtr tenant, SandboxPtr sandbox, Narrowing narrowing) {
  const Turn turn = co_await AwaitTurn(sandbox);
  SandboxRecord& record = sandbox->record;
  RequireRunning(record);
  if (narrowing == record.setup.narrowing) co_return;
  if (cluster_) {
    cluster_->RequireStaying();
    co_await cluster_->Sync();  // It could not go on without that.
  }
  co_await PauseInTurn(*sandbox, true, true);
  record.setup.narrowing = std::move(narrowing);
  Store(record);
  co_await ResumeInTurn(*tenant, *sandbox, record.TimeLeftMs(), true);
}

Task<> Sandboxes::Kill(SandboxPtr sandbox) {
  const Turn turn = co_await AwaitTurn(sandbox);
  if (sandbox->claimed) co_await RefreshClaimed(*sandbox);
  co_await KillInTurn(*sandbox);
}

Task<> Sandboxes::KillInTurn(Sandbox& sandbox) {
  SandboxRecord& record = sandbox.record;
  if (record.state == State::kEnded) RefuseAsAbsent(record.id);
  links_.CloseAllTo(record.run);
  try {
    if (record.state == State::kRunning)
      co_await client::KillRun(instance_, record.run, client::KillWait::kUntilDead);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
  if (sandbox.claimed) {
    co_await RemoveClaimed(sandbox);
  } else if (record.state == State::kPaused || record.pauses_on_timeout) {
    co_await client::RunOffLoop([&] { client::DiscardPaused(instance_, record.run); });
  }
  MarkEnded(record);
  record.end_ms = NowMs();
  files_.StoreWithoutSync(record.id, record);
  co_await Announce();
}

Task<> Sandboxes::RefreshInTurn(Sandbox& sandbox) {
  SandboxRecord& record = sandbox.record;
  if (sandbox.claimed) co_return co_await RefreshClaimed(sandbox);
  if (record.state == State::kEnded) co_return;
  SandboxRecord found = record;
  found.state = State::kEnded;
  try {
    // A server that died in the middle of a resume left a later run than it noted.
    const StoredRun latest = co_await client::FindStoredRun(instance_, record.id);
    const bool is_current = latest.is_live || latest.work.is_paused || latest.id == record.run;
    StoredRun run = latest;
    if (!is_current) run = co_await client::FindStoredRun(instance_, record.run);
    found.run = run.id;
    if (run.is_live || run.work.is_paused) found.state = run.is_live ? State::kRunning : State::kPaused;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
  if (found.state == record.state && found.run == record.run) co_return;
  if (record.WaitsToGoOn() && found.state == State::kRunning)
    co_return co_await NoteResumed(sandbox, found.run, record.TimeLeftMs());
  record = std::move(found);
  if (record.state == State::kEnded) MarkEnded(record);
  if (!record.WaitsToGoOn()) record.end_ms = std::min(record.end_ms, NowMs());
  Store(record);
}

Task<> Sandboxes::Refresh(SandboxPtr sandbox) {
  const Turn turn = co_await AwaitTurn(sandbox);
  co_await RefreshInTurn(*sandbox);
}

void Sandboxes::ForgetEnded(Keys& keys) {
  std::multimap<int64_t, SandboxPtr, std::greater<>> newest_first;
  for (const auto& [id, sandbox] : sandboxes_) {
    if (sandbox->record.state == State::kEnded) newest_first.emplace(sandbox->record.end_ms, sandbox);
  }
  std::map<std::string, uint64_t> kept;
  for (const auto& [end_ms, sandbox] : newest_first) {
    const SandboxRecord& record = sandbox->record;
    const TenantPtr tenant = keys.WithId(record.key_id);
    if (tenant && NowMs() - end_ms <= kEndedKeptMs && ++kept[record.key_id] <= tenant->key.max_stored)
      continue;
    files_.Remove(record.id);
    sandboxes_.erase(record.id);
  }
}

Task<> Sandboxes::Tend(Keys& keys) {
  links_.CloseIdle();
  ForgetEnded(keys);
  if (sandboxes_.empty()) co_return;
  const std::vector<client::RunView> views = co_await client::ListLiveRuns(instance_, false);
  std::set<std::string> live;
  for (const client::RunView& view : views) live.insert(view.run.name);
  const std::map<std::string, SandboxPtr> listed = sandboxes_;
  for (const auto& [id, sandbox] : listed) {
    const SandboxRecord& record = sandbox->record;
    if (sandbox->is_changing || sandbox->claimed || record.state == State::kEnded) continue;
    if (sandbox->is_abandoned || !keys.WithId(record.key_id)) {
      co_await Kill(sandbox);
    } else if (live.contains(id) != (record.state == State::kRunning)) {
      co_await Refresh(sandbox);
    }
  }
}

}  // namespace cordon::server
