#include "common/config.h"

#include "common/error.h"
#include "common/toml_reader.h"

namespace cordon {
namespace {

Ipv4Range ParsePool(std::string_view text) {
  const auto pool = Ipv4Range::Parse(text);
  if (pool.prefix < 8 || pool.prefix > Subnet::kPrefix) Fail("the pool must be between a /8 and a /24");
  return pool;
}

}  // namespace

Config Config::Load(const fs::path& path) {
  Config config;
  if (!fs::exists(path)) return config;
  ReadToml(ReadFile(path, kMaxTomlSize), path.native(),
           {
               VersionKey(1),
               {"pool", [&](const Setting& pool) { config.pool = ParsePool(pool.Text()); }},
               {"direct",
                [&](const Setting& ranges) {
                  for (const auto& range : ranges.Texts()) config.direct.push_back(Ipv4Range::Parse(range));
                }},
               {"runsc", [&](const Setting& runsc) { config.runsc = path.parent_path() / runsc.Text(); }},
           });
  return config;
}

}  // namespace cordon
