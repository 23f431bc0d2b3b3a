#pragma once

#include "server/sandboxes/sandboxes.h"

namespace cordon::server {

// A folder that outlives sandboxes: a cache of the key's project. This is a stored format.
struct Volume {
  std::string id;
  std::string key_id;
  std::string name;
};
CORDON_FORMAT(Volume, ("server.volume", 1), id, key_id, name)

class Volumes {
 public:
  Volumes(const Sandboxes& sandboxes, const fs::path& state);

  const std::map<std::string, Volume>& all() const { return volumes_; }
  // Both throw unless the tenant has it.
  const Volume& WithId(const Tenant& tenant, const std::string& id) const;
  const Volume& Named(const Tenant& tenant, const std::string& name) const;
  std::string NameOf(const std::string& id) const {
    return volumes_.contains(id) ? volumes_.at(id).name : "";
  }
  fs::path FolderOf(const Volume& volume) const;

  Task<Volume> Create(const Tenant& tenant, std::string name);
  // Throws if a sandbox has it.
  Task<> Remove(Volume volume);
  Task<> RemoveOrphans(Keys& keys);

 private:
  const Sandboxes* sandboxes_;
  Documents<Volume> files_;
  std::map<std::string, Volume> volumes_;
};

}  // namespace cordon::server
