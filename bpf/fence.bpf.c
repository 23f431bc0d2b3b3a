// Runs at tc ingress on the host's end of each run's veth, and so sees every frame that the sandbox sends.
#include "bpf/fence.h"

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_LEASES 65536
#define SAMPLES_PER_SECOND 10
#define DNS_PORT 53
#define FAMILY_IPV4 2
#define TRANSPORT (ETH_HLEN + sizeof(struct iphdr))
#define STEERED_BIT 0x80  // Set in the upper half of a subnet.
#define HALF_MASK 0xffffff80
#define IP_FRAGMENT_BITS 0x3fff  // "More fragments" and the offset.
#define IP_OFFSET_BITS 0x1fff
#define FIELD(header, name) __builtin_offsetof(struct header, name)

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, MAX_LEASES);
  __type(key, __u32);
  __type(value, struct lease);
} leases SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 4 * MAX_LEASES);
  __type(key, struct drop_key);
  __type(value, __u64);
} drops SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LPM_TRIE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 16 * MAX_LEASES);
  __type(key, struct direct_key);
  __type(value, __u8);
} direct SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1 << 18);
} samples SEC(".maps");

struct arp_for_ipv4 {
  __be16 hardware;
  __be16 protocol;
  __u8 hardware_size;
  __u8 protocol_size;
  __be16 operation;
  __u8 sender_mac[ETH_ALEN];
  __be32 sender;
  __u8 target_mac[ETH_ALEN];
  __be32 target;
} __attribute__((packed));

// Copied out of the packet, whose headers need not be contiguous. Whatever was not reached stays zero.
struct headers {
  struct ethhdr ethernet;
  struct iphdr ip;
  struct tcphdr tcp;
  struct udphdr udp;
};

#define LOAD(skb, offset, header) (bpf_skb_load_bytes(skb, offset, header, sizeof *(header)) == 0)

static __always_inline int is_sandbox_mac(const struct lease* lease, const __u8* mac) {
  for (int i = 0; i < ETH_ALEN; ++i) {
    if (mac[i] != lease->sandbox_mac[i]) return 0;
  }
  return 1;
}

static __always_inline enum drop_reason judge_arp(struct __sk_buff* skb, const struct lease* lease) {
  struct arp_for_ipv4 arp;
  if (!LOAD(skb, ETH_HLEN, &arp)) return DROP_TRUNCATED;
  if (arp.protocol != bpf_htons(ETH_P_IP) || arp.hardware_size != ETH_ALEN || arp.protocol_size != 4)
    return DROP_ARP;
  if (!is_sandbox_mac(lease, arp.sender_mac)) return DROP_FORGED_MAC;
  if (bpf_ntohl(arp.sender) != lease->sandbox) return DROP_FORGED_ADDRESS;
  return bpf_ntohl(arp.target) == lease->gateway ? PASS : DROP_ARP;
}

// The next three are for a packet whose IP header has no options.
static __always_inline void patch_checksum(struct __sk_buff* skb, __u8 protocol, __u32 from, __u32 to,
                                           __u64 flags) {
  if (protocol == IPPROTO_TCP) bpf_l4_csum_replace(skb, TRANSPORT + FIELD(tcphdr, check), from, to, flags);
  if (protocol == IPPROTO_UDP)
    bpf_l4_csum_replace(skb, TRANSPORT + FIELD(udphdr, check), from, to, flags | BPF_F_MARK_MANGLED_0);
}

static __always_inline void rewrite_port(struct __sk_buff* skb, __u8 protocol, __u32 field, __u16 from,
                                         __u16 to) {
  const __be16 port = bpf_htons(to);
  patch_checksum(skb, protocol, bpf_htons(from), port, sizeof port);
  bpf_skb_store_bytes(skb, TRANSPORT + field, &port, sizeof port, 0);
}

// Moves an address to the same place in another half of a /24. Returns the new one.
static __always_inline __be32 rewrite_address(struct __sk_buff* skb, __u8 protocol, __u32 field, __be32 from,
                                              __u32 half) {
  const __be32 to = bpf_htonl(half | (bpf_ntohl(from) & ~HALF_MASK));
  patch_checksum(skb, protocol, from, to, BPF_F_PSEUDO_HDR | sizeof to);
  bpf_l3_csum_replace(skb, ETH_HLEN + FIELD(iphdr, check), from, to, sizeof to);
  bpf_skb_store_bytes(skb, ETH_HLEN + field, &to, sizeof to, 0);
  return to;
}

// A restored sandbox has the addresses of the one that was saved, which may be another live run's. They are
// changed to its own before it is judged, so they lead nowhere else.
static __always_inline void map_to_lease(struct __sk_buff* skb, const struct lease* lease) {
  struct iphdr ip;
  __be16 port = 0;
  const __u32 half = lease->gateway & HALF_MASK;
  if (skb->protocol != bpf_htons(ETH_P_IP) || !LOAD(skb, ETH_HLEN, &ip) || ip.ihl != 5) return;
  if ((bpf_ntohl(ip.saddr) & HALF_MASK) == lease->inner)
    rewrite_address(skb, ip.protocol, FIELD(iphdr, saddr), ip.saddr, half);
  if (bpf_ntohl(ip.daddr) != lease->inner + (lease->gateway - half)) return;
  rewrite_address(skb, ip.protocol, FIELD(iphdr, daddr), ip.daddr, half);
  if (ip.protocol == IPPROTO_TCP && LOAD(skb, TRANSPORT + FIELD(tcphdr, dest), &port) &&
      bpf_ntohs(port) == lease->inner_port)
    rewrite_port(skb, IPPROTO_TCP, FIELD(tcphdr, dest), lease->inner_port, lease->http_port);
}

static __always_inline void map_from_lease(struct __sk_buff* skb, const struct lease* lease,
                                           const struct iphdr* ip) {
  __be16 port = 0;
  const __u8 protocol = ip->frag_off & bpf_htons(IP_OFFSET_BITS) ? 0 : ip->protocol;
  if (bpf_ntohl(ip->daddr) == lease->sandbox)
    rewrite_address(skb, protocol, FIELD(iphdr, daddr), ip->daddr, lease->inner);
  if (bpf_ntohl(ip->saddr) != lease->gateway) return;
  rewrite_address(skb, protocol, FIELD(iphdr, saddr), ip->saddr, lease->inner);
  if (protocol == IPPROTO_TCP && LOAD(skb, TRANSPORT + FIELD(tcphdr, source), &port) &&
      bpf_ntohs(port) == lease->http_port)
    rewrite_port(skb, IPPROTO_TCP, FIELD(tcphdr, source), lease->http_port, lease->inner_port);
}

static __always_inline __u32 steered_half(const struct lease* lease) {
  return (lease->gateway & HALF_MASK) | STEERED_BIT;
}

// Gives the packet to the gateway, so that no host service on 0.0.0.0 can get it.
static __always_inline enum drop_reason steer(struct __sk_buff* skb, const struct lease* lease,
                                              const struct headers* packet, __be32 destination) {
  struct bpf_sock_tuple tuple = {
      .ipv4 = {packet->ip.saddr, destination, packet->tcp.source, packet->tcp.dest}};
  struct bpf_sock* socket =
      packet->tcp.syn ? NULL : bpf_skc_lookup_tcp(skb, &tuple, sizeof tuple.ipv4, BPF_F_CURRENT_NETNS, 0);
  if (socket) {
    const int connected = socket->state != BPF_TCP_LISTEN;
    bpf_sk_release(socket);
    if (connected) return PASS;
  }
  const struct bpf_sock_tuple listener = {
      .ipv4 = {.daddr = bpf_htonl(lease->gateway), .dport = bpf_htons(lease->steered_port)}};
  tuple = listener;
  socket = bpf_skc_lookup_tcp(skb, &tuple, sizeof tuple.ipv4, BPF_F_CURRENT_NETNS, 0);
  if (!socket) return DROP_DESTINATION;
  const int assigned = socket->src_ip4 == listener.ipv4.daddr && bpf_sk_assign(skb, socket, 0) == 0;
  bpf_sk_release(socket);
  return assigned ? PASS : DROP_DESTINATION;
}

static __always_inline enum drop_reason judge_for_gateway(struct __sk_buff* skb, const struct lease* lease,
                                                          const struct headers* packet) {
  // The port too, or every host service that is bound to 0.0.0.0 would answer.
  if (packet->tcp.doff && bpf_ntohs(packet->tcp.dest) == lease->http_port) return PASS;
  if (bpf_ntohs(packet->tcp.dest) == DNS_PORT) return steer(skb, lease, packet, packet->ip.daddr);
  if (bpf_ntohs(packet->udp.dest) != DNS_PORT) return DROP_HOST_PORT;
  // Port 53 may be a host service's, so the gateway's resolver listens elsewhere and the sandbox is not told.
  rewrite_port(skb, IPPROTO_UDP, FIELD(udphdr, dest), DNS_PORT, lease->dns_port);
  return PASS;
}

static __always_inline int is_direct(struct __sk_buff* skb, const struct headers* packet) {
  const struct direct_key key = {96, skb->ifindex, packet->ip.protocol,
                                 bpf_ntohs(packet->tcp.dest | packet->udp.dest), packet->ip.daddr};
  if (!bpf_map_lookup_elem(&direct, &key)) return 0;
  // The host may have taken an address in the range since the rule was made.
  struct bpf_fib_lookup route;
  __builtin_memset(&route, 0, sizeof route);
  route.family = FAMILY_IPV4;
  route.ifindex = skb->ifindex;
  route.ipv4_src = packet->ip.saddr;
  route.ipv4_dst = packet->ip.daddr;
  return bpf_fib_lookup(skb, &route, sizeof route, 0) != BPF_FIB_LKUP_RET_NOT_FWDED;
}

static __always_inline enum drop_reason judge_ipv4(struct __sk_buff* skb, const struct lease* lease,
                                                   struct headers* packet) {
  const struct iphdr* ip = &packet->ip;
  if (!LOAD(skb, ETH_HLEN, &packet->ip) || ip->version != 4 || ip->ihl < 5) return DROP_TRUNCATED;
  if (ip->ihl > 5) return DROP_IP_OPTIONS;
  if (ip->frag_off & bpf_htons(IP_FRAGMENT_BITS)) return DROP_FRAGMENT;
  if (bpf_ntohl(ip->saddr) != lease->sandbox) return DROP_FORGED_ADDRESS;

  const __u32 length = bpf_ntohs(ip->tot_len);
  if (length < sizeof *ip || ETH_HLEN + length > skb->len) return DROP_TRUNCATED;
  if (ip->protocol == IPPROTO_TCP) {
    if (!LOAD(skb, TRANSPORT, &packet->tcp)) return DROP_TRUNCATED;
    if (packet->tcp.doff < 5 || sizeof *ip + (packet->tcp.doff * 4UL) > length) return DROP_TRUNCATED;
  } else if (ip->protocol == IPPROTO_UDP) {
    if (sizeof *ip + sizeof packet->udp > length || !LOAD(skb, TRANSPORT, &packet->udp))
      return DROP_TRUNCATED;
  }

  const __u32 destination = bpf_ntohl(ip->daddr);
  if (destination == lease->gateway) return judge_for_gateway(skb, lease, packet);
  if ((destination & HALF_MASK) == lease->stand_ins && ip->protocol == IPPROTO_TCP) {
    return steer(skb, lease, packet,
                 rewrite_address(skb, IPPROTO_TCP, FIELD(iphdr, daddr), ip->daddr, steered_half(lease)));
  }
  if (destination >> 8 == lease->sandbox >> 8) return DROP_DESTINATION;
  if ((destination & lease->pool_mask) == lease->pool) return DROP_SIBLING;
  return is_direct(skb, packet) ? PASS : DROP_DESTINATION;
}

static __always_inline enum drop_reason judge(struct __sk_buff* skb, const struct lease* lease,
                                              struct headers* packet) {
  if (!LOAD(skb, 0, &packet->ethernet)) return DROP_TRUNCATED;
  if (skb->vlan_present) return DROP_VLAN;  // The kernel has already moved the tag out of the frame.
  if (!is_sandbox_mac(lease, packet->ethernet.h_source)) return DROP_FORGED_MAC;
  switch (bpf_ntohs(packet->ethernet.h_proto)) {
    case ETH_P_IP:
      return judge_ipv4(skb, lease, packet);
    case ETH_P_ARP:
      return judge_arp(skb, lease);
    case ETH_P_IPV6:
      return DROP_IPV6;
    case ETH_P_8021Q:
    case ETH_P_8021AD:
      return DROP_VLAN;
    default:
      return DROP_ETHERTYPE;
  }
}

static __always_inline __sum16 checksum(void* data, __u32 size, __u32 seed) {
  __u32 sum = bpf_csum_diff(NULL, 0, data, size, seed);
  sum = (sum & 0xffff) + (sum >> 16);
  return ~(sum + (sum >> 16));
}

// Answers a refused SYN, so that connect() fails at once and does not hang.
static __always_inline void send_reset(struct __sk_buff* skb, const struct headers* syn) {
  struct ethhdr ethernet = {.h_proto = bpf_htons(ETH_P_IP)};
  __builtin_memcpy(ethernet.h_dest, syn->ethernet.h_source, ETH_ALEN);
  __builtin_memcpy(ethernet.h_source, syn->ethernet.h_dest, ETH_ALEN);

  struct {
    struct iphdr ip;
    struct tcphdr tcp;
  } reset = {
      .ip = {.version = 4, .ihl = 5, .tot_len = bpf_htons(sizeof reset), .ttl = 64, .protocol = IPPROTO_TCP},
      .tcp = {.source = syn->tcp.dest, .dest = syn->tcp.source, .doff = 5, .rst = 1, .ack = 1},
  };
  reset.ip.saddr = syn->ip.daddr;
  reset.ip.daddr = syn->ip.saddr;
  reset.tcp.ack_seq = bpf_htonl(bpf_ntohl(syn->tcp.seq) + 1);
  reset.ip.check = checksum(&reset.ip, sizeof reset.ip, 0);
  // The two addresses lie just before the TCP header, and the seed is the rest of the pseudo-header.
  reset.tcp.check =
      checksum(&reset.ip.saddr, 8 + sizeof reset.tcp, bpf_htons(IPPROTO_TCP + sizeof reset.tcp));

  if (bpf_skb_change_tail(skb, ETH_HLEN + sizeof reset, 0) == 0 &&
      bpf_skb_store_bytes(skb, 0, &ethernet, ETH_HLEN, 0) == 0 &&
      bpf_skb_store_bytes(skb, ETH_HLEN, &reset, sizeof reset, 0) == 0) {
    bpf_clone_redirect(skb, skb->ifindex, 0);
  }
}

static __always_inline void count_drop(const struct lease* lease, enum drop_reason reason) {
  struct drop_key key = {.reason = reason};
  if (lease) __builtin_memcpy(key.link, lease->link, sizeof key.link);
  __u64* count = bpf_map_lookup_elem(&drops, &key);
  if (!count) {
    const __u64 zero = 0;
    bpf_map_update_elem(&drops, &key, &zero, BPF_NOEXIST);
    count = bpf_map_lookup_elem(&drops, &key);
  }
  if (count) __sync_fetch_and_add(count, 1);
}

static __always_inline void sample_drop(struct __sk_buff* skb, struct lease* lease, enum drop_reason reason,
                                        const struct headers* packet) {
  const __u32 second = bpf_ktime_get_ns() / 1000000000;
  if (lease->second != second) lease->samples = 0;
  lease->second = second;
  if (lease->samples >= SAMPLES_PER_SECOND) return;
  ++lease->samples;
  struct drop_sample* sample = bpf_ringbuf_reserve(&samples, sizeof *sample, 0);
  if (!sample) return;
  *sample = (struct drop_sample){skb->ifindex, reason, bpf_ntohl(packet->ip.daddr),
                                 bpf_ntohs(packet->tcp.dest | packet->udp.dest), packet->ip.protocol};
  bpf_ringbuf_submit(sample, 0);
}

SEC("tc")
int cordon_fence(struct __sk_buff* skb) {
  const __u32 link = skb->ifindex;
  struct lease* lease = bpf_map_lookup_elem(&leases, &link);
  struct headers packet = {};
  if (lease && lease->inner) map_to_lease(skb, lease);
  const enum drop_reason reason = lease ? judge(skb, lease, &packet) : DROP_NO_LEASE;
  if (reason == PASS) return TC_ACT_OK;

  count_drop(lease, reason);
  if (lease) sample_drop(skb, lease, reason, &packet);
  if (reason != DROP_TRUNCATED && packet.tcp.syn && !packet.tcp.ack) send_reset(skb, &packet);
  return TC_ACT_SHOT;
}

// Runs at tc egress, and undoes all rewriting.
SEC("tc")
int cordon_replies(struct __sk_buff* skb) {
  struct headers packet;
  if (skb->protocol != bpf_htons(ETH_P_IP) || !LOAD(skb, ETH_HLEN, &packet.ip)) return TC_ACT_OK;
  const __u32 link = skb->ifindex;
  const struct lease* lease = bpf_map_lookup_elem(&leases, &link);
  if (!lease) return TC_ACT_OK;
  if (lease->inner) map_from_lease(skb, lease, &packet.ip);
  if (skb->ingress_ifindex == link) return TC_ACT_OK;  // A reset of our own.
  const __u32 source = bpf_ntohl(packet.ip.saddr);
  if (packet.ip.protocol == IPPROTO_TCP && (source & HALF_MASK) == steered_half(lease)) {
    rewrite_address(skb, IPPROTO_TCP, FIELD(iphdr, saddr), packet.ip.saddr, lease->stand_ins);
  } else if (packet.ip.protocol == IPPROTO_UDP && source == lease->gateway &&
             LOAD(skb, TRANSPORT, &packet.udp) && bpf_ntohs(packet.udp.source) == lease->dns_port) {
    rewrite_port(skb, IPPROTO_UDP, FIELD(udphdr, source), lease->dns_port, DNS_PORT);
  }
  return TC_ACT_OK;
}

// The kernel keeps its routing helpers for programs under such a licence.
char licence[] SEC("license") = "Dual MIT/GPL";
