#pragma once

#include <map>
#include <memory>
#include <optional>

#include "client/policy/flags.h"
#include "server/base/documents.h"

namespace cordon::server {

// An API key, and the most that its sandboxes may have. This is a stored format.
struct Key {
  std::string name;
  std::string id;  // A later key of the same name has another, and so inherits nothing.
  std::string hash;
  int64_t created_ms = 0;
  client::PolicyLayer policy;
  std::optional<double> total_budget;  // In dollars, for all its sandboxes ever.
  uint64_t max_live = 100;
  uint64_t max_stored = 1000;  // Of each: sandboxes, snapshots with templates, and volumes.
  uint64_t requests_per_second = 500;
  bool has_public_ports = false;
  std::map<std::string, std::string> images;  // By the name of the template.
  std::vector<std::string> pulls;             // Globs of the registries' images that it may name itself.
};
CORDON_FORMAT(Key, ("server.key", 1, true), name, id, hash, created_ms, policy, total_budget, max_live,
              max_stored, requests_per_second, has_public_ports, images, pulls)

// Whoever has a key.
struct Tenant {
  Key key;
  Policy policy;
  // It is the user of `cordon mcp`: its sandboxes are plain runs, with the user's standing policies.
  bool is_local = false;
  size_t requests_in_flight = 0;
  size_t visits_in_flight = 0;  // To its sandboxes' ports. They may be anyone's, so they count apart.
  size_t saves_in_flight = 0;
  uint64_t json_bytes_in_flight = 0;
  uint64_t bytes_uploaded = 0;
  Clock::time_point second;
  uint64_t requests_this_second = 0;
};
using TenantPtr = std::shared_ptr<Tenant>;

// Where the caller's server keeps its state.
fs::path UsualStateFolder(const client::Environment& environment);

// What the key's sandboxes on this host have spent of its total budget.
fs::path TalliesOfKey(const fs::path& state, const std::string& key);

class Keys {
 public:
  Keys(const fs::path& state, const client::Environment& environment)
      : files_(state / "keys"), environment_(&environment) {}

  // Fills in its id and hash, and returns the key itself, which is kept nowhere.
  std::string Create(Key key) const;
  std::vector<Key> List() const { return files_.ReadAll(); }
  void Remove(const std::string& name) const;

  // These see a key that another process has just made or removed. Null if there is none.
  TenantPtr Authenticate(std::string_view offered);
  TenantPtr WithId(const std::string& id);
  std::map<std::string, TenantPtr> All();

 private:
  void Refresh();

  Documents<Key> files_;
  const client::Environment* environment_;
  fs::file_time_type read_at_;
  std::map<std::string, TenantPtr> by_hash_;
  std::map<std::string, TenantPtr> by_id_;
};

}  // namespace cordon::server
