#include "common/host/config.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/base/units.h"
#include "common/net/address.h"

namespace cordon {
namespace {

std::vector<std::string> ParseRuntimes(std::vector<std::string> names) {
  if (names.empty()) Fail("name at least one, such as \"gvisor\"");
  const std::vector<std::string> known = {"gvisor", "gvisor-kvm", "crun"};
  for (auto& name : names) {
    name = Lowercase(name);
    if (std::ranges::count(known, name) == 0)
      Fail("there is no runtime \"{}\"; {}", name, SuggestChoice(name, known));
  }
  return names;
}

uint64_t ParseCeilingCount(const Setting& setting) {
  const uint64_t count = ParseCount(setting.Text());
  if (count == 0) Fail("it must be at least 1; to shut a user out, take them out of the group");
  return count;
}

uint64_t ParseCeilingSize(const Setting& setting) {
  const uint64_t size = ParseSize(setting.Text());
  if (size < 64 * kMiB) Fail("{} is less than 64MiB; give a unit, as in \"8GiB\"", FormatSize(size));
  return size;
}

uint64_t ParseWarm(const Setting& setting) {
  const uint64_t count = ParseCount(setting.Text());
  if (count > 64) Fail("at most 64 sandboxes can be booted ahead");
  return count;
}

Origin ParseListener(std::string_view text) {
  const auto origin = Origin::Parse(text, false);
  const auto address = origin ? Address::Parse(origin->host) : std::nullopt;
  if (!address || !address->AsIpv4() || !text.contains(':'))
    Fail("give an IPv4 address and a port, such as \"127.0.0.1:9464\"");
  return *origin;
}

void ReadCeilings(const Setting& table, Ceilings& ceilings) {
  table.Read({
      {"runs", [&](const Setting& count) { ceilings.runs = ParseCeilingCount(count); }},
      {"pids", [&](const Setting& count) { ceilings.pids = ParseCeilingCount(count); }},
      {"memory", [&](const Setting& size) { ceilings.memory = ParseCeilingSize(size); }},
      {"disk", [&](const Setting& size) { ceilings.disk = ParseCeilingSize(size); }},
      {"records", [&](const Setting& count) { ceilings.records = ParseCeilingCount(count); }},
  });
}

Ipv4Range ParsePool(std::string_view text) {
  const auto pool = Ipv4Range::Parse(text);
  if (pool.prefix < 8 || pool.prefix > Subnet::kPrefix) Fail("the pool must be between a /8 and a /24");
  return pool;
}

std::vector<DenyRule> ParseDenials(const std::vector<std::string>& ranges) {
  std::vector<DenyRule> rules;
  for (const std::string& range : ranges) {
    if (!AddressRange::Parse(range)) Fail(R"("{}" is no address or range, such as "10.96.0.0/12")", range);
    rules.push_back({range, {}, "the host's configuration"});
  }
  return rules;
}

}  // namespace

Config Config::Load(const fs::path& path) {
  Config config;
  if (!fs::exists(path)) return config;
  ReadToml(ReadFile(path, kMaxTomlSize), path.native(),
           {
               VersionKey(1),
               {"pool",
                [&](const Setting& pool) {
                  config.pool = ParsePool(pool.Text());
                  config.fallback_pools.clear();
                }},
               {"direct",
                [&](const Setting& ranges) {
                  for (const auto& range : ranges.Texts()) config.direct.push_back(Ipv4Range::Parse(range));
                }},
               {"deny", [&](const Setting& ranges) { config.deny = ParseDenials(ranges.Texts()); }},
               {"runtimes", [&](const Setting& names) { config.runtimes = ParseRuntimes(names.Texts()); }},
               {"warm", [&](const Setting& count) { config.warm = ParseWarm(count); }},
               CountKey("warm_max", config.warm_max),
               CountKey("park_above", config.park_above),
               {"metrics", [&](const Setting& address) { config.metrics = ParseListener(address.Text()); }},
               {"ceilings", [&](const Setting& table) { ReadCeilings(table, config.ceilings); }},
               {"runsc", [&](const Setting& runsc) { config.runsc = path.parent_path() / runsc.Text(); }},
           });
  return config;
}

uint64_t Config::WarmMax() const {
  if (warm_max) return std::max(*warm_max, warm);
  if (warm == 0) return 0;
  const uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::max(warm, std::min<uint64_t>(installed / (256 * kMiB), 64));
}

}  // namespace cordon
