#include "server/sandboxes/templates.h"

#include <algorithm>

#include "client/image/cache.h"
#include "client/saved/snapshot_store.h"
#include "common/base/text.h"
#include "server/base/api_error.h"
#include "server/base/signer.h"
#include "server/cluster/shared_files.h"

namespace cordon::server {
namespace {

struct Reference {
  std::string_view name;
  std::string_view tag;  // Empty if none is given.

  explicit Reference(std::string_view text)
      : name(text.substr(0, text.find(':'))), tag(text.substr(std::min(name.size() + 1, text.size()))) {}

  bool Names(const Tenant& tenant, const Template& build) const {
    return build.key_id == tenant.key.id && !name.empty() &&
           (build.id == name || EqualsIgnoringCase(build.name, name));
  }
};

// The SDKs take it for a UUID.
std::string NewBuildId() {
  return fmt::format("{}-{}-4{}-8{}-{}", RandomHex(4), RandomHex(2), RandomHex(2).substr(1),
                     RandomHex(2).substr(1), RandomHex(6));
}

// Both are the key's own root file system.
bool IsBuiltIn(std::string_view name) { return name == "base" || name == "code-interpreter-v1"; }

// With a registry's own host first, and nothing that could be taken for a path.
bool IsRegistrysImage(const std::string& name) {
  const std::string host = name.substr(0, name.find('/'));
  return name.size() < 256 && IsMadeOf(name, "._-/:@") && IsPlainPath(name) &&
         std::isalnum(name.front()) != 0 && host != name && host.contains('.') && !client::IsImagePath(name);
}

}  // namespace

std::string CheckedLabel(std::string_view text) {
  if (text.empty() || text.size() > 128 || !IsMadeOf(text, "._-"))
    Refuse(400, "a template's name or tag is 1 to 128 letters, digits, dots, dashes and underscores");
  return std::string(text);
}

Templates::Templates(const Executor& executor, Instance instance, const fs::path& state, Cluster* cluster)
    : instance_(std::move(instance)),
      cluster_(cluster),
      files_((cluster ? cluster->shared() : state) / "templates"),
      stored_(executor) {
  if (!cluster_) Adopt(files_.ReadAll());
}

void Templates::Adopt(std::vector<Template> builds) {
  std::ranges::sort(builds, std::greater(), &Template::created_ms);
  builds_.assign(builds.begin(), builds.end());
}

Task<> Templates::Reload() {
  if (!cluster_) co_return;
  co_await cluster_->Sync();  // It has a deadline, which reading has not.
  std::string stamp;
  std::optional<std::vector<Template>> builds;
  const std::optional<std::string> known = stamp_;
  co_await client::RunOffLoop([&] {
    stamp = ReadSharedText(StampFile()).value_or("none");
    const bool is_being_written = stamp.empty();
    // A node can die between storing a build and noting that.
    const std::vector<std::string> names = DocumentsIn(files_.folder());
    stamp += Join(names, "");
    if (stamp == known && !is_being_written) return;
    builds.emplace();
    for (const std::string& name : names) {
      if (auto build = ReadShared<Template>(files_.folder() / name)) builds->push_back(std::move(*build));
    }
  });
  if (!builds) co_return;
  stamp_ = stamp;
  Adopt(std::move(*builds));
}

Task<size_t> Templates::Update(std::function<std::vector<Template>()> change) {
  while (is_storing_) co_await stored_.Wait();
  is_storing_ = true;
  const OnExit done([this] {
    is_storing_ = false;
    stored_.Notify();
  });
  const std::vector<Template> changed = change();
  for (const Template& build : changed) {
    co_await client::RunOffLoop([&] {
      files_.Store(build.build, build);
      NoteChange();
    });
    builds_.remove_if([&](const Template& other) { return other.build == build.build; });
    builds_.insert(std::ranges::lower_bound(builds_, build.created_ms, std::greater(), &Template::created_ms),
                   build);
  }
  co_return changed.size();
}

void Templates::NoteChange() const {
  if (cluster_) WriteFile(StampFile(), RandomHex(8), 0600);
}

const Template* Templates::TryFind(const Tenant& tenant, std::string_view reference) const {
  const Reference asked(reference);
  const auto found = std::ranges::find_if(builds_, [&](const Template& build) {
    return asked.Names(tenant, build) && !build.tags.empty() &&
           (build.build == asked.tag ||
            std::ranges::count(build.tags, asked.tag.empty() ? kDefaultTag : asked.tag) > 0);
  });
  return found == builds_.end() ? nullptr : &*found;
}

bool Templates::Has(const Tenant& tenant, std::string_view reference) const {
  return IsBuiltIn(reference) || tenant.key.images.contains(std::string(reference)) ||
         std::ranges::any_of(
             builds_, [&](const Template& build) { return Reference(reference).Names(tenant, build); });
}

Template Templates::Find(const Tenant& tenant, std::string_view reference) const {
  if (const Template* build = TryFind(tenant, reference)) return *build;
  const std::string name(reference);
  if (!IsBuiltIn(name) && !tenant.key.images.contains(name) && !MatchesAnyGlob(tenant.key.pulls, name))
    Refuse(404, "template '{}' not found", name.substr(0, 200));
  return {.id = name, .key_id = tenant.key.id, .name = name, .setup = {.image = ImageFor(tenant, name)}};
}

std::vector<Template> Templates::Of(const Tenant& tenant) const {
  std::vector<Template> own;
  std::ranges::copy_if(builds_, std::back_inserter(own), [&](const Template& build) {
    return build.key_id == tenant.key.id && !build.tags.empty();
  });
  return own;
}

std::string Templates::ImageFor(const Tenant& tenant, const std::string& name) {
  if (tenant.key.images.contains(name)) return tenant.key.images.at(name);
  if (IsBuiltIn(name) || Reference(name).name == "e2bdev/base") return "";
  if (!IsRegistrysImage(name) || !MatchesAnyGlob(tenant.key.pulls, name)) {
    Refuse(403, "this key may not use the image {}; --template or --pull of `cordon key create` allows one",
           name.substr(0, 200));
  }
  return name;
}

void Templates::RequireRoom(const Tenant& tenant) const {
  if (std::ranges::count(builds_, tenant.key.id, &Template::key_id) + tenant.saves_in_flight >=
      tenant.key.max_stored)
    Refuse(429, "this key has {} snapshots and templates, which is its most", tenant.key.max_stored);
}

Template Templates::Draft(const Tenant& tenant, std::string_view reference) const {
  RequireRoom(tenant);

  const Reference asked(reference);
  Template build{.build = NewBuildId(), .key_id = tenant.key.id, .created_ms = NowMs()};
  if (!reference.empty()) build.name = Lowercase(CheckedLabel(asked.name));
  build.id =
      "t" + HexOf(Sha256(tenant.key.id + (build.name.empty() ? build.build : build.name))).substr(0, 20);
  build.tags = {asked.tag.empty() ? kDefaultTag : CheckedLabel(asked.tag)};
  return build;
}

Task<> Templates::Create(Tenant& tenant, Template build, Task<> saving) {
  RequireRoom(tenant);
  ++tenant.saves_in_flight;
  const std::string snapshot = *saving_.insert(build.Snapshot()).first;
  const OnExit done([&] {
    --tenant.saves_in_flight;
    saving_.erase(snapshot);
  });
  if (cluster_) {
    co_await std::move(saving);
    co_await cluster_->snapshots().Publish(snapshot);
    co_await Reload();
    co_return co_await Publish(std::move(build));
  }
  // What has no tag is cleared away, so a crash leaves no snapshot behind.
  Template untagged = build;
  untagged.tags.clear();
  files_.StoreWithoutSync(build.build, untagged);
  try {
    co_await std::move(saving);
  } catch (const std::exception&) {
    builds_.push_back(std::move(untagged));
    throw;
  }
  co_await Publish(std::move(build));
}

Task<> Templates::Publish(Template build) {
  const auto is_taken = [&](const std::string& tag) { return std::ranges::count(build.tags, tag) > 0; };
  const std::function<std::vector<Template>()> move_tags = [&] {
    std::vector<Template> changed = {build};
    for (const Template& other : builds_) {
      if (other.id == build.id && other.build != build.build && std::ranges::any_of(other.tags, is_taken))
        std::erase_if(changed.emplace_back(other).tags, is_taken);
    }
    return changed;
  };
  co_await Update(move_tags);
  co_await RemoveUntagged();
}

Task<bool> Templates::Remove(const Tenant& tenant, std::string reference) {
  const Reference asked(reference);
  const auto is_meant = [&](const std::string& tag) { return asked.tag.empty() || tag == asked.tag; };
  const std::function<std::vector<Template>()> remove_tags = [&] {
    std::vector<Template> changed;
    for (const Template& build : builds_) {
      if (asked.Names(tenant, build) && std::ranges::any_of(build.tags, is_meant))
        std::erase_if(changed.emplace_back(build).tags, is_meant);
    }
    return changed;
  };
  const size_t removed = co_await Update(remove_tags);
  co_await RemoveUntagged();
  co_return removed > 0;
}

Task<> Templates::RemoveOrphans(Keys& keys) {
  co_await Reload();
  std::set<std::string> snapshots = saving_;
  for (Template& build : builds_) {
    if (cluster_ ? cluster_->IsKeyDeleted(build.key_id) : !keys.WithId(build.key_id)) build.tags.clear();
    snapshots.insert(build.Snapshot());
  }
  if (cluster_) co_await cluster_->snapshots().KeepOnly(std::move(snapshots));
  co_await RemoveUntagged();
}

// One that a sandbox is starting from is left for the next time.
Task<> Templates::RemoveUntagged() {
  std::vector<Template> doomed;
  std::ranges::copy_if(builds_, std::back_inserter(doomed),
                       [](const Template& build) { return build.tags.empty(); });
  for (const Template& build : doomed) {
    try {
      co_await client::RunOffLoop([&] { RemoveLocalSnapshot(instance_, build.Snapshot()); });
    } catch (const Error&) {
      continue;
    }
    if (cluster_) co_await cluster_->snapshots().Remove(build.Snapshot());
    co_await client::RunOffLoop([&] {
      files_.Remove(build.build);
      NoteChange();
    });
    builds_.remove_if([&](const Template& other) { return other.build == build.build; });
  }
}

}  // namespace cordon::server
