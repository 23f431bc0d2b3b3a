#include "server/base/keys.h"

#include "client/saved/saved_run.h"
#include "common/base/text.h"
#include "server/base/signer.h"

namespace cordon::server {
namespace {

// A folder's time moves in ticks, so a change just after a look may not show in it.
constexpr std::chrono::milliseconds kClockTick{50};

void ValidateKeyName(const std::string& name) {
  if (name.empty() || name.size() > 64 || !IsMadeOf(name, "_-"))
    Fail("\"{}\" cannot name a key; use up to 64 letters, digits, dashes and underscores", name);
}

void RefuseWhatCannotBeServed(const Policy& policy) {
  if (!policy.publish.empty())
    Fail("a key's sandboxes cannot share a published port; the server brings each port itself");
  if (policy.workspace.in_place) Fail("a key's sandboxes cannot share a workspace in place");
  if (policy.runtime == "crun") Fail("a key's sandboxes have root, which needs gVisor");
  for (const AllowRule& rule : policy.allow) {
    if (rule.host.ends_with(".run.cordon.internal")) Fail("{} could be another tenant's sandbox", rule.host);
  }
}

}  // namespace

fs::path UsualStateFolder(const client::Environment& environment) {
  if (const std::string given = environment.Get("CORDON_SERVER_STATE"); !given.empty())
    return environment.Absolute(given);
  if (const fs::path state = environment.Get("XDG_STATE_HOME"); state.is_absolute())
    return state / "cordon/server";
  if (const fs::path home = environment.Get("HOME"); home.is_absolute())
    return home / ".local/state/cordon/server";
  Fail("you have no home folder; set CORDON_SERVER_STATE to one for the server's keys");
}

fs::path TalliesOfKey(const fs::path& state, const std::string& key) {
  return state / "tenants" / fmt::format("{}.{}", key, client::SavedRun::kTallies);
}

std::string Keys::Create(Key key) const {
  ValidateKeyName(key.name);
  const Policy policy = client::StackedPolicy(*environment_, {key.policy});
  RefuseWhatCannotBeServed(policy);
  if (const std::string& path = policy.workspace.path; !path.empty() && !fs::is_directory(path))
    Fail("--workspace: there is no folder {}", path);
  const Fd turn = Lock(files_.folder());
  if (fs::exists(files_.FileOf(key.name)))
    Fail(Code::kConflict, "there is a key named {0}; choose another name, or: cordon key rm {0}", key.name);
  std::string secret = "e2b_" + RandomHex(20);  // Older SDKs take no other form.
  key.id = RandomHex(8);
  key.hash = HexOf(Sha256(secret));
  key.created_ms = NowMs();
  files_.Store(key.name, key);
  return secret;
}

void Keys::Remove(const std::string& name) const {
  ValidateKeyName(name);
  if (!files_.Remove(name))
    Fail(Code::kNotFound, "there is no key named {}; `cordon key ls` lists them", name);
}

void Keys::Refresh() {
  const auto now = fs::file_time_type::clock::now();
  const auto changed = fs::last_write_time(files_.folder());
  if (read_at_ != fs::file_time_type() && changed + kClockTick < read_at_ && read_at_ <= now) return;
  std::map<std::string, TenantPtr> by_id;
  for (Key& key : List()) {
    TenantPtr& tenant = by_id[key.id] = by_id_.contains(key.id) ? by_id_[key.id] : std::make_shared<Tenant>();
    tenant->key = std::move(key);
    // A key whose policy no longer reads starts no sandbox, and must not stop the others.
    BestEffort([&] { tenant->policy = client::StackedPolicy(*environment_, {tenant->key.policy}); });
  }
  by_id_ = std::move(by_id);
  by_hash_.clear();
  for (const auto& [id, tenant] : by_id_) by_hash_[tenant->key.hash] = tenant;
  read_at_ = now;
}

TenantPtr Keys::Authenticate(std::string_view offered) {
  Refresh();
  const auto found = by_hash_.find(HexOf(Sha256(offered)));
  return found == by_hash_.end() ? nullptr : found->second;
}

TenantPtr Keys::WithId(const std::string& id) {
  Refresh();
  return by_id_.contains(id) ? by_id_.at(id) : nullptr;
}

std::map<std::string, TenantPtr> Keys::All() {
  Refresh();
  return by_id_;
}

}  // namespace cordon::server
