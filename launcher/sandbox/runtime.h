#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/owned.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// The size of gVisor's cache of paths. Its default of 1000 is less than one `git status` looks at.
uint64_t PathsToCache(uint64_t memory, uint64_t host_descriptors);

// An OCI runtime, as far as they differ. Each is given the same bundle, network and init.
class Runtime : Immovable {
 public:
  // Throws unless the administrator has listed it.
  static std::unique_ptr<Runtime> Named(const Context& context, const std::string& name);
  virtual ~Runtime() = default;

  virtual fs::path program() const = 0;
  virtual bool SharesKernel() const = 0;
  virtual std::string SavedFormat() const = 0;
  virtual bool KeepsConnectionsWhenSaving() const { return false; }
  // The host's groups that it needs, for a device.
  virtual std::vector<gid_t> Groups() const { return {}; }
  // The arguments up to those of `run` or `exec`, which pass descriptor 3 on.
  virtual std::vector<std::string> Arguments(const std::string& verb, uint64_t memory, bool traced) const = 0;
  // Runs in the child that becomes the runtime, in its namespaces: first for `run` alone, then for both.
  virtual void PrepareMounts() const = 0;
  virtual void Confine(bool allows_setgid) const = 0;
};

}  // namespace cordon::launcher
