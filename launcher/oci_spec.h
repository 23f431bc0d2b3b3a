#pragma once

#include "common/files.h"
#include "common/policy.h"
#include "launcher/ids.h"

namespace cordon::launcher {

struct BindMount {
  fs::path source;
  fs::path target;
  bool writable = false;
};

struct Bundle {
  fs::path root;
  std::vector<BindMount> mounts;  // In the order that they are made.
  bool terminal = false;
};

// The sandbox's config.json. Nothing in it is the caller's but numbers and validated mount targets.
std::string OciSpec(const Bundle& bundle, const Limits& limits, const RunIds& ids);

}  // namespace cordon::launcher
