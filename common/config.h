#pragma once

#include <string>

#include "common/files.h"
#include "common/ipv4.h"

namespace cordon {

// The administrator's settings.
struct Config {
  Ipv4Range pool = Ipv4Range::Parse("10.42.0.0/16");
  std::string runsc;  // Empty: look in the system's folders.

  std::vector<Ipv4Range> direct;  // What direct rules may name.

  // A missing file means the defaults.
  static Config Load(const fs::path& path);
};

}  // namespace cordon
