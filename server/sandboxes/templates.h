#pragma once

#include <list>

#include "client/host/async_io.h"
#include "common/host/instance.h"
#include "server/base/keys.h"
#include "server/base/records.h"
#include "server/cluster/cluster.h"

namespace cordon::server {

inline constexpr const char* kDefaultTag = "default";

// Every tenant's templates and snapshots. A reference is a name or an id, perhaps with :TAG.
class Templates {
 public:
  Templates(const Executor& executor, Instance instance, const fs::path& state, Cluster* cluster = nullptr);

  // In a cluster, takes in what other nodes have changed.
  Task<> Reload();

  // Throws unless the tenant has it.
  Template Find(const Tenant& tenant, std::string_view reference) const;
  bool Has(const Tenant& tenant, std::string_view reference) const;
  // The newest first.
  std::vector<Template> Of(const Tenant& tenant) const;
  // The image for a builder's FROM. Throws unless the key allows it.
  static std::string ImageFor(const Tenant& tenant, const std::string& name);

  // A new build, not yet stored. `reference` may be empty. Throws if the tenant may have no more.
  Template Draft(const Tenant& tenant, std::string_view reference) const;
  // Awaits `saving`, which takes its snapshot, and publishes it.
  Task<> Create(Tenant& tenant, Template build, Task<> saving);
  // Stores it, or its new tags. They leave the other builds of its name, and one that has none left is
  // removed.
  Task<> Publish(Template build);
  // All its builds, or only the one with the tag. Returns whether there was any.
  Task<bool> Remove(const Tenant& tenant, std::string reference);
  Task<> RemoveOrphans(Keys& keys);

 private:
  const Template* TryFind(const Tenant& tenant, std::string_view reference) const;
  void RequireRoom(const Tenant& tenant) const;
  Task<> RemoveUntagged();
  void Adopt(std::vector<Template> builds);
  // Stores the builds that `change` returns, one call at a time, and returns their number.
  Task<size_t> Update(std::function<std::vector<Template>()> change);
  void NoteChange() const;
  // In a cluster, it has other content after each change.
  fs::path StampFile() const { return files_.folder() / "changed"; }

  Instance instance_;
  Cluster* cluster_;
  Documents<Template> files_;
  std::list<Template> builds_;
  std::optional<std::string> stamp_;
  std::set<std::string> saving_;  // The snapshots of builds that are not yet published.
  bool is_storing_ = false;
  Signal stored_;
};

// Throws unless it can be a template's name or tag.
std::string CheckedLabel(std::string_view text);

}  // namespace cordon::server
