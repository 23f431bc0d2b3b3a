#include "server/cluster/cluster.h"

#include <algorithm>

#include "common/protocol/replies.h"
#include "server/base/api_error.h"
#include "server/cluster/shared_files.h"

namespace cordon::server {
namespace {

constexpr std::chrono::seconds kSyncInterval{1};
constexpr std::chrono::seconds kSyncLimit{10};
constexpr std::chrono::minutes kKeyGrace{10};

// It lasts as long as the state, and so as long as the sandboxes that are paused here.
std::string NodeIdIn(const fs::path& state) {
  if (!fs::exists(state / "node")) StoreFile(state / "node", RandomHex(8));
  return ReadFile(state / "node");
}

uint64_t StillLive(const KeyUse& use) { return use.live_until_ms >= NowMs() ? use.live : 0; }

}  // namespace

Cluster::Cluster(const Executor& executor, const Instance& instance, const client::Environment& environment,
                 const ClusterOptions& options, const fs::path& state, const Signer& signer, Keys& keys,
                 Census census)
    : environment_(&environment),
      shared_(options.shared),
      state_(state),
      keys_(&keys),
      census_(std::move(census)),
      own_{NodeIdIn(state), options.address, options.port},
      peers_(executor, environment, signer, own_.id),
      shelf_(shared_, own_.id),
      snapshots_(executor, instance, shared_),
      changed_(executor) {
  for (const char* name : {"nodes", "departed"}) MakeFolder(shared_ / name, 0700);
}

BudgetElsewhere Cluster::BudgetOfOthers(const std::string& key) const {
  BudgetElsewhere others;
  if (view_.spent_by_departed.contains(key)) others.spent = others.shares = view_.spent_by_departed.at(key);
  for (const NodeState& node : view_.nodes) {
    if (!node.keys.contains(key)) continue;
    const KeyUse& use = node.keys.at(key);
    others.spent += use.spent;
    others.shares += use.share;
    others.spenders += StillLive(use) > 0 ? 1 : 0;
  }
  return others;
}

void Cluster::TakeCensus() {
  own_.keys.clear();
  own_.holds.clear();
  census_(own_);
  for (const auto& [key, tenant] : keys_->All()) {
    own_.keys[key].is_known = true;
    if (tenant->key.total_budget && !budgets_.contains(key))
      budgets_.try_emplace(key, TalliesOfKey(state_, key));
  }
  for (auto& [key, budget] : budgets_) {
    const TenantPtr tenant = keys_->WithId(key);
    KeyUse& use = own_.keys[key];
    use.share =
        budget.Propose(tenant ? tenant->key.total_budget.value_or(0) : 0, use.live > 0, BudgetOfOthers(key));
    use.spent = budget.spent();
  }
}

// Unset if a node departed meanwhile, as its spending could then be missed.
std::optional<Cluster::View> Cluster::TryToReadOthers() {
  View view;
  view.shelved = shelf_.List(view.problem);
  for (const std::string& name : DocumentsIn(shared_ / "nodes")) {
    if (name == OwnFile().filename()) continue;
    auto node = ReadShared<NodeState>(shared_ / "nodes" / name);
    if (!node) return std::nullopt;
    view.nodes.push_back(std::move(*node));
  }
  for (const std::string& name : DocumentsIn(shared_ / "departed")) {
    if (!departed_.contains(name)) {
      const NodeState node = ReadShared<NodeState>(shared_ / "departed" / name).value_or(NodeState());
      // Only an operator puts a file here under the node's own name, and thereby says that it is dead.
      if (name == node.id + ".json" && IsMadeOf(node.id, "") && !fs::exists(shared_ / "nodes" / name))
        Shelf(shared_, node.id).ReleaseAll();
      departed_[name] = node;
    }
    for (const auto& [key, use] : departed_[name].keys) view.spent_by_departed[key] += use.spent;
  }
  // The ring that a request is passed along starts after this node.
  std::ranges::sort(view.nodes, {},
                    [this](const NodeState& node) { return std::pair(node.id < id(), node.id); });
  return view;
}

Cluster::View Cluster::WriteAndRead(const std::string& own_text) {
  if (ReadSharedText(OwnFile()) != own_text) ReplaceFile(OwnFile(), own_text);
  constexpr int kTries = 5;
  for (int tries = 0; tries < kTries; ++tries) {
    if (auto view = TryToReadOthers()) return std::move(*view);
  }
  Fail(Code::kConflict, "a file in {} is listed, and cannot be read", (shared_ / "nodes").native());
}

Task<> Cluster::SyncOnce() {
  TakeCensus();
  const std::string text = Serialized(own_);
  View view = co_await client::OffLoop([&] { return WriteAndRead(text); });
  if (!view.problem.empty() && view.problem != view_.problem) environment_->Notify(view.problem);
  view_ = std::move(view);
  for (auto& [key, budget] : budgets_) {
    if (const TenantPtr tenant = keys_->WithId(key))
      budget.Confirm(tenant->key.total_budget.value_or(0), BudgetOfOthers(key));
  }
}

// Two servers with one id would each hide the other's sandboxes and spending.
Task<> Cluster::RequireOwnId() {
  const std::optional<NodeState> earlier = co_await client::OffLoop([this]() -> std::optional<NodeState> {
    try {
      return ReadShared<NodeState>(OwnFile());
    } catch (const Error&) {
      return std::nullopt;  // The first sync replaces it.
    }
  });
  if (!earlier || (earlier->address == own_.address && earlier->port == own_.port)) co_return;
  const std::optional<PeerConnection> other =
      co_await Within(std::chrono::seconds(2), peers_.Connect(*earlier));
  if (other && *other) {
    Fail(Code::kConflict,
         "the server at {} is node {} already; if you copied its state, copy only keys/ and secret",
         earlier->address, id());
  }
}

Task<> Cluster::KeepInSync() {
  co_await RequireOwnId();
  std::string last_failure;
  while (!has_left_) {
    sync_deadline_ = After(kSyncLimit);
    ++syncs_begun_;
    is_storage_full_ = false;
    try {
      co_await SyncOnce();
      last_good_sync_ = syncs_begun_;
      last_failure.clear();
    } catch (const std::exception& error) {
      const std::string cause = Failure::Of(error).facts["errno"];
      is_storage_full_ = cause == "ENOSPC" || cause == "EDQUOT";
      if (std::exchange(last_failure, error.what()) != error.what()) environment_->Notify(error.what());
    }
    syncs_ended_ = syncs_begun_;
    sync_deadline_ = kNever;
    changed_.Notify();
    co_await Race(AwaitDemand(), Sleep(kSyncInterval));
  }
}

Task<> Cluster::AwaitDemand() {
  while (syncs_wanted_ <= syncs_begun_) co_await changed_.Wait();
}

Task<> Cluster::AwaitEndOfSync(uint64_t sync) {
  while (syncs_ended_ < sync) co_await changed_.Wait();
}

Task<> Cluster::Sync(Urgency urgency) {
  const uint64_t awaited = syncs_begun_ + 1;
  if (urgency == Urgency::kNow) syncs_wanted_ = awaited;
  changed_.Notify();
  if (Clock::now() < sync_deadline_ && !has_left_) co_await Race(AwaitEndOfSync(awaited), Sleep(kSyncLimit));
  if (last_good_sync_ < awaited)
    Refuse(503, "the cluster's shared storage {}", is_storage_full_ ? "is full" : "does not answer");
}

Task<> Cluster::TryToSync() {
  try {
    co_await Sync();
  } catch (const ApiError&) {
    co_return;  // KeepInSync reports the cause, and tries again.
  }
}

const NodeState* Cluster::HolderOf(const std::string& thing) const {
  const auto holder =
      std::ranges::find_if(view_.nodes, [&](const NodeState& node) { return node.holds.contains(thing); });
  return holder == view_.nodes.end() ? nullptr : &*holder;
}

std::string Cluster::OwnerOf(const std::string& thing) const {
  if (const NodeState* holder = HolderOf(thing)) return holder->holds.at(thing);
  return view_.shelved.contains(thing) ? view_.shelved.at(thing).key_id : "";
}

KeyUse Cluster::UseElsewhere(const std::string& key) const {
  KeyUse sum;
  for (const NodeState& node : view_.nodes) {
    if (!node.keys.contains(key)) continue;
    sum.live += StillLive(node.keys.at(key));
    sum.stored += node.keys.at(key).stored;
    sum.builds += node.keys.at(key).builds;
  }
  for (const auto& [sandbox, record] : view_.shelved) {
    if (record.key_id != key) continue;
    sum.live += record.state == State::kRunning ? 1 : 0;  // Its place is kept for it.
    ++sum.stored;
  }
  return sum;
}

size_t Cluster::CountReachable() const {
  return 1 + std::ranges::count_if(view_.nodes,
                                   [this](const NodeState& node) { return !peers_.IsLost(node.id); });
}

bool Cluster::IsKeyDeleted(const std::string& key) {
  const auto knows = [&](const NodeState& node) {
    return node.keys.contains(key) && node.keys.at(key).is_known;
  };
  if (keys_->WithId(key) || std::ranges::any_of(view_.nodes, knows)) {
    absent_keys_.erase(key);
    return false;
  }
  return Clock::now() > absent_keys_.try_emplace(key, Clock::now()).first->second + kKeyGrace;
}

// A crash between these steps counts the spending twice, and never not at all.
Task<> Cluster::Leave() {
  co_await Sync();
  has_left_ = true;
  co_await AwaitEndOfSync(syncs_begun_);
  NodeState last{id()};
  for (const auto& [key, budget] : budgets_) {
    if (budget.spent() > 0) last.keys[key].spent = budget.spent();
  }
  co_await client::RunOffLoop([&] {
    if (!last.keys.empty())
      StoreFile(shared_ / "departed" / fmt::format("{}.{}.json", id(), RandomHex(4)), Serialized(last));
    for (auto& [key, budget] : budgets_) budget.Reset();
    fs::remove(OwnFile());
    std::error_code not_empty;
    fs::remove(shelf_.FolderOf(""), not_empty);
  });
}

}  // namespace cordon::server
