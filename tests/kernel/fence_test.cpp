#include "netplane/fence.h"

#include <sched.h>

#include <algorithm>
#include <cstring>

#include <bpf/bpf.h>

#include "common/sys/files.h"
#include "tests/unit/support.h"

namespace cordon::netplane {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

Ipv4 Ip(std::string_view text) { return Ipv4Range::Parse(text).first; }

constexpr unsigned kLoopback = 1;  // The interface that a test run claims to be on.
constexpr uint16_t kPort = 40000;
const Wiring kRun{.link = "cordon-test",
                  .link_index = kLoopback,
                  .pool = Ipv4Range::Parse("10.42.0.0/16"),
                  .subnet = {Ip("10.42.7.0")},
                  .http_port = kPort,
                  .steered_port = kPort + 1,
                  .dns_port = kPort + 2,
                  .direct = {{Ipv4Range::Parse("198.51.100.0/25"), {5432}}},
                  .stand_ins = kStandIns.first};

// A frame from the sandbox, to be bent out of shape one field at a time.
class Frame {
 public:
  static Frame Tcp(std::string_view to = "10.42.7.1", uint16_t port = kPort) {
    return Frame(54, 0x0800)
        .Set(14, 1, 0x45)
        .Set(16, 2, 40)
        .Set(23, 1, 6)
        .From("10.42.7.2")
        .Set(30, 4, Ip(to))
        .Set(36, 2, port)
        .Set(46, 2, 0x5002);
  }
  static Frame Arp(std::string_view target = "10.42.7.1") {
    return Frame(42, 0x0806)
        .Set(14, 4, 0x00010800)
        .Set(18, 4, 0x06040001)
        .SandboxMacAt(22)
        .Set(28, 4, Ip("10.42.7.2"))
        .Set(38, 4, Ip(target));
  }

  Frame Set(size_t offset, size_t size, uint32_t value) && {
    for (size_t i = 0; i < size; ++i)
      bytes_.at(offset + i) = static_cast<uint8_t>(value >> (8 * (size - 1 - i)));
    return *this;
  }
  Frame From(std::string_view address) && { return std::move(*this).Set(26, 4, Ip(address)); }
  Frame Resize(size_t size) && {
    bytes_.resize(size);
    return *this;
  }
  const std::vector<uint8_t>& bytes() const { return bytes_; }

 private:
  Frame(size_t size, uint16_t ether_type) : bytes_(size) {
    *this = Frame(*this).Set(12, 2, ether_type).SandboxMacAt(6);
  }
  Frame SandboxMacAt(long offset) && {
    std::ranges::copy(MacFor(kRun.subnet.Sandbox()), bytes_.begin() + offset);
    return *this;
  }

  std::vector<uint8_t> bytes_;
};

struct PacketCase {
  const char* name;
  Frame frame;
  std::string reason;  // Empty: it passes.
};

void PrintTo(const PacketCase& row, std::ostream* out) { *out << row.name; }

std::vector<PacketCase> PacketCases() {
  return {
      {"GatewayPort", Frame::Tcp(), ""},
      {"DontFragmentFlag", Frame::Tcp().Set(20, 2, 0x4000), ""},
      {"PaddedFrame", Frame::Tcp().Resize(60), ""},
      {"ArpForGateway", Frame::Arp(), ""},
      {"ArpReplyToGateway", Frame::Arp().Set(20, 2, 2), ""},
      {"OtherPortOnGatewayAddress", Frame::Tcp("10.42.7.1", 22), "host-port"},
      {"UdpToGatewayPort", Frame::Tcp().Set(23, 1, 17), "host-port"},
      {"DnsOverUdp", Frame::Tcp("10.42.7.1", 53).Set(23, 1, 17), ""},
      {"ResolversRealPort", Frame::Tcp("10.42.7.1", kPort + 2).Set(23, 1, 17), "host-port"},
      {"SteeredWithNoGateway", Frame::Tcp("10.42.7.128", 443), "destination"},
      {"UdpToSteeredAddress", Frame::Tcp("10.42.7.128", 443).Set(23, 1, 17), "destination"},
      {"StandInWithNoGateway", Frame::Tcp("11.99.0.128", 443), "destination"},
      {"UdpToStandIn", Frame::Tcp("11.99.0.128", 443).Set(23, 1, 17), "destination"},
      {"DirectRule", Frame::Tcp("198.51.100.127", 5432), ""},
      {"DirectRuleOtherAddress", Frame::Tcp("198.51.100.128", 5432), "destination"},
      {"DirectRuleOtherPort", Frame::Tcp("198.51.100.1", 5433), "destination"},
      {"DirectRuleOtherProtocol", Frame::Tcp("198.51.100.1", 5432).Set(23, 1, 17), "destination"},
      {"PingGateway", Frame::Tcp().Set(23, 1, 1), "host-port"},
      {"SiblingGateway", Frame::Tcp("10.42.8.1"), "sibling"},
      {"SiblingSandbox", Frame::Tcp("10.42.8.2"), "sibling"},
      {"OwnSubnet", Frame::Tcp("10.42.7.3"), "destination"},
      {"OtherHostAddress", Frame::Tcp("203.0.113.1"), "destination"},
      {"Loopback", Frame::Tcp("127.0.0.1"), "destination"},
      {"CloudMetadata", Frame::Tcp("169.254.169.254", 80), "destination"},
      {"Broadcast", Frame::Tcp("255.255.255.255"), "destination"},
      {"SiblingAsSource", Frame::Tcp().From("10.42.8.2"), "forged-address"},
      {"GatewayAsSource", Frame::Tcp().From("10.42.7.1"), "forged-address"},
      {"ForgedMac", Frame::Tcp().Set(11, 1, 0x99), "forged-mac"},
      {"ArpForSibling", Frame::Arp("10.42.8.1"), "arp"},
      {"ArpWithOddSizes", Frame::Arp().Set(18, 1, 8), "arp"},
      {"ArpClaimingAnotherAddress", Frame::Arp().Set(28, 4, Ip("10.42.8.2")), "forged-address"},
      {"ArpClaimingAnotherMac", Frame::Arp().Set(27, 1, 0x99), "forged-mac"},
      {"Ipv6", Frame::Tcp().Set(12, 2, 0x86dd), "ipv6"},
      {"Vlan", Frame::Tcp().Set(12, 2, 0x8100), "vlan"},
      {"DoubleVlan", Frame::Tcp().Set(12, 2, 0x88a8), "vlan"},
      {"Lldp", Frame::Tcp().Set(12, 2, 0x88cc), "ethertype"},
      {"FirstFragment", Frame::Tcp().Set(20, 2, 0x2000), "fragment"},
      {"LaterFragment", Frame::Tcp().Set(20, 2, 0x0001), "fragment"},
      {"IpOptions", Frame::Tcp().Set(14, 1, 0x46), "ip-options"},
      {"IpHeaderTooShort", Frame::Tcp().Set(14, 1, 0x44), "truncated"},
      {"LengthBeyondFrame", Frame::Tcp().Set(16, 2, 41), "truncated"},
      {"HalfATcpHeader", Frame::Tcp().Set(16, 2, 30).Resize(44), "truncated"},
      {"TcpHeaderInPadding", Frame::Tcp().Set(16, 2, 24), "truncated"},
      {"TcpOptionsCutOff", Frame::Tcp().Set(46, 1, 0x60), "truncated"},
      {"HalfAnArp", Frame::Arp().Resize(30), "truncated"},
  };
}

class FenceTest : public testing::TestWithParam<PacketCase> {
 protected:
  static constexpr uint32_t kPass = 0;
  static constexpr uint32_t kDrop = 2;

  uint32_t Verdict(const Frame& frame) const {
    bpf_test_run_opts run{};
    std::memset(&run, 0, sizeof run);
    run.sz = sizeof run;
    run.data_in = frame.bytes().data();
    run.data_size_in = static_cast<uint32_t>(frame.bytes().size());
    EXPECT_EQ(bpf_prog_test_run_opts(fence.program_fd(), &run), 0);
    return run.retval;
  }

  // In a namespace whose only link is down, so that the program's resets go nowhere.
  void SetUp() override { ASSERT_EQ(unshare(CLONE_NEWNET), 0); }
  void TearDown() override { ASSERT_EQ(setns(*lab, CLONE_NEWNET), 0); }

  Fd lab = Open("/proc/self/ns/net", O_RDONLY);
  Fence fence;
};

TEST_P(FenceTest, GivesTheVerdictForTheRightReason) {
  const auto& [name, frame, reason] = GetParam();
  fence.Admit(kRun);
  EXPECT_EQ(Verdict(frame), reason.empty() ? kPass : kDrop);
  const auto drops = fence.DropsOf(kRun).by_reason;
  if (reason.empty()) {
    EXPECT_THAT(drops, IsEmpty());
  } else {
    EXPECT_THAT(drops, ElementsAre(Pair(reason, 1)));
  }
}

INSTANTIATE_TEST_SUITE_P(Packets, FenceTest, testing::ValuesIn(PacketCases()),
                         testing::PrintToStringParamName());

TEST_F(FenceTest, ARememberedSubnetLeadsOnlyToTheRunsOwnGateway) {
  Wiring restored = kRun;
  restored.inner = {{Ip("10.42.8.0")}, kPort + 9};
  fence.Admit(restored);
  const auto verdict = [&](std::string_view to, uint16_t port) {
    return Verdict(Frame::Tcp(to, port).From("10.42.8.2"));
  };
  EXPECT_EQ(verdict("10.42.8.1", kPort + 9), kPass);
  EXPECT_EQ(verdict("10.42.8.1", 22), kDrop);
  EXPECT_EQ(verdict("10.42.8.2", kPort + 9), kDrop);
  EXPECT_EQ(verdict("10.42.8.128", 443), kDrop);
  EXPECT_THAT(fence.DropsOf(restored).by_reason, ElementsAre(Pair("host-port", 1), Pair("sibling", 2)));
}

TEST_F(FenceTest, DropsEverythingOnALinkWithNoLease) {
  EXPECT_EQ(Verdict(Frame::Tcp()), kDrop);
  fence.Admit(kRun);
  EXPECT_EQ(Verdict(Frame::Tcp()), kPass);
  fence.Forget(kRun);
  EXPECT_EQ(Verdict(Frame::Arp()), kDrop);
  EXPECT_THAT(fence.DropsOf({}).by_reason, ElementsAre(Pair("no-lease", 2)));
}

}  // namespace
}  // namespace cordon::netplane
