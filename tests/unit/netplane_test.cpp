#include <algorithm>

#include "common/base/text.h"
#include "netplane/direct.h"
#include "netplane/pool.h"
#include "tests/unit/support.h"

namespace cordon::netplane {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Ipv4 Ip(std::string_view text) { return Ipv4Range::Parse(text).first; }

std::vector<std::string> Free(std::string_view pool, std::initializer_list<std::string_view> routes) {
  std::vector<Ipv4Range> ranges;
  for (const auto route : routes) ranges.push_back(Ipv4Range::Parse(route));
  std::vector<std::string> free;
  for (const Subnet subnet : FreeSubnets(Ipv4Range::Parse(pool), ranges))
    free.push_back(FormatIpv4(subnet.first));
  return free;
}

TEST(Pool, SkipsWhateverARouteTouches) {
  EXPECT_THAT(Free("10.42.0.0/22", {"10.42.0.0/24", "10.42.2.77/32"}), ElementsAre("10.42.1.0", "10.42.3.0"));
  EXPECT_THAT(Free("10.42.0.0/22", {"10.42.2.0/23"}), ElementsAre("10.42.0.0", "10.42.1.0"));
  EXPECT_THAT(Free("10.42.0.0/22", {"10.0.0.0/8"}), IsEmpty());
}

TEST(Direct, NeverIncludesWhatIsReservedOwnOrDenied) {
  const Config config{.direct = {Ipv4Range::Parse("0.0.0.0/0")}};
  const auto planned = PlanDirect({{{config.direct[0], {80}}}, {{"198.51.100.0/24"}}}, config,
                                  {config.pool, Ipv4Range::Parse("172.29.0.0/16")},
                                  {{Ipv4Range::Parse("203.0.113.1"), true}}, "");
  const auto passes = [&](std::string_view address) {
    return std::ranges::any_of(planned,
                               [&](const DirectRule& rule) { return rule.range.Contains(Ip(address)); });
  };
  for (const auto address :
       Split("169.254.169.254 127.0.0.1 10.42.9.1 172.29.0.2 203.0.113.1 198.51.100.7 224.0.0.1", ' '))
    EXPECT_FALSE(passes(address)) << address;
  for (const auto address : Split("169.255.0.0 10.43.0.1 203.0.113.2 198.51.101.0", ' '))
    EXPECT_TRUE(passes(address)) << address;
}

TEST(Pool, IgnoresRoutesToEverywhere) {
  EXPECT_THAT(Free("10.42.0.0/24", {"0.0.0.0/0", "0.0.0.0/1", "10.43.0.0/16"}), ElementsAre("10.42.0.0"));
}

Pool Choose(const Config& config, std::string_view networks, const std::vector<Wiring>& leases = {}) {
  std::vector<HostRoute> routes;
  for (const auto network : Split(networks, ' ')) routes.push_back({Ipv4Range::Parse(network), false, 2});
  for (const Wiring& lease : leases) routes.push_back({lease.subnet.Range(), false, lease.link_index});
  return ChoosePool(config, routes, leases, "config.toml");
}

TEST(Pool, FallsBackOnlyWhenTheHostRoutesAllOfIt) {
  EXPECT_EQ(Choose({}, "10.42.0.0/17").range.ToString(), "10.42.0.0/16");
  EXPECT_EQ(Choose({}, "10.0.0.0/8").range.ToString(), "172.29.0.0/16");
  EXPECT_EQ(Choose({}, "10.0.0.0/8 172.16.0.0/12").range.ToString(), "198.19.0.0/16");

  const Config small{.pool = Ipv4Range::Parse("10.42.0.0/24")};
  const Pool leased = Choose(small, "0.0.0.0/0", {{.link_index = 7, .subnet = {Ip("10.42.0.0")}}});
  EXPECT_THAT(leased.free, IsEmpty());
  EXPECT_THAT(leased.why_exhausted, HasSubstr("end a run"));
}

TEST(Pool, AdvisesOnlyAPoolThatHasRoom) {
  EXPECT_THAT(
      Choose({.fallback_pools = {}}, "10.0.0.0/8 172.16.0.0/12").why_exhausted,
      HasSubstr("denies 10.0.0.0/8, which covers the pool 10.42.0.0/16; set pool = \"198.19.0.0/16\""));
  EXPECT_THAT(Choose({}, "10.0.0.0/8 172.16.0.0/12 198.18.0.0/15").why_exhausted, HasSubstr("ip route show"));
}

TEST(Pool, LeasesNothingThatALiveRunsDirectRuleReaches) {
  const auto beside = [](std::string_view range) {
    return Choose(
        {}, "10.0.0.0/8",
        {{.link_index = 7, .subnet = {Ip("10.42.0.0")}, .direct = {{Ipv4Range::Parse(range), {80}}}}});
  };
  EXPECT_EQ(FormatIpv4(beside("172.29.0.2").free.at(0).first), "172.29.1.0");
  EXPECT_THAT(beside("172.0.0.0/6").free, IsEmpty());
}

}  // namespace
}  // namespace cordon::netplane
