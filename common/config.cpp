#include "common/config.h"

#include <algorithm>

#include "common/error.h"
#include "common/text.h"
#include "common/toml_reader.h"

namespace cordon {
namespace {

std::vector<std::string> ParseRuntimes(std::vector<std::string> names) {
  const std::vector<std::string> known = {"gvisor", "gvisor-kvm", "crun"};
  for (auto& name : names) {
    name = Lowercase(name);
    if (std::ranges::count(known, name) == 0)
      Fail("there is no runtime \"{}\"; {}", name, SuggestChoice(name, known));
  }
  return names;
}

void ReadCeilings(const Setting& table, Ceilings& ceilings) {
  table.Read({
      {"runs", [&](const Setting& count) { ceilings.runs = ParseCount(count.Text()); }},
      {"memory", [&](const Setting& size) { ceilings.memory = ParseSize(size.Text()); }},
      {"disk", [&](const Setting& size) { ceilings.disk = ParseSize(size.Text()); }},
      {"records", [&](const Setting& count) { ceilings.records = ParseCount(count.Text()); }},
  });
}

Ipv4Range ParsePool(std::string_view text) {
  const auto pool = Ipv4Range::Parse(text);
  if (pool.prefix < 8 || pool.prefix > Subnet::kPrefix) Fail("the pool must be between a /8 and a /24");
  return pool;
}

}  // namespace

Config Config::Load(const fs::path& path) {
  Config config;
  if (!fs::exists(path)) return config;
  ReadToml(
      ReadFile(path, kMaxTomlSize), path.native(),
      {
          VersionKey(1),
          {"pool", [&](const Setting& pool) { config.pool = ParsePool(pool.Text()); }},
          {"direct",
           [&](const Setting& ranges) {
             for (const auto& range : ranges.Texts()) config.direct.push_back(Ipv4Range::Parse(range));
           }},
          {"runtimes", [&](const Setting& names) { config.runtimes = ParseRuntimes(names.Texts()); }},
          {"warm",
           [&](const Setting& count) { config.warm = std::min<uint64_t>(ParseCount(count.Text()), 64); }},
          CountKey("park_above", config.park_above),
          TextKey("metrics", config.metrics),
          {"ceilings", [&](const Setting& table) { ReadCeilings(table, config.ceilings); }},
          {"runsc", [&](const Setting& runsc) { config.runsc = path.parent_path() / runsc.Text(); }},
      });
  return config;
}

}  // namespace cordon
