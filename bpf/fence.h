// The maps of the tc program, as both the kernel and the netplane see them.
#pragma once

#include <linux/types.h>

#define FENCE_LINK_NAME_SIZE 16

// X(constant, the name that users see)
#define FENCE_DROP_REASONS(X)                                                                \
  X(DROP_NO_LEASE, "no-lease")             /* The interface belongs to no run. */            \
  X(DROP_TRUNCATED, "truncated")           /* A header is cut short or malformed. */         \
  X(DROP_FORGED_MAC, "forged-mac")         /* Not from the sandbox's MAC address. */         \
  X(DROP_FORGED_ADDRESS, "forged-address") /* Not from the sandbox's IP address. */          \
  X(DROP_VLAN, "vlan")                     /* Tagged. */                                     \
  X(DROP_IPV6, "ipv6")                     /* Runs have IPv4 only. */                        \
  X(DROP_ETHERTYPE, "ethertype")           /* Neither IP nor ARP. */                         \
  X(DROP_ARP, "arp")                       /* ARP that is not about the gateway. */          \
  X(DROP_IP_OPTIONS, "ip-options")         /* They can route a packet elsewhere. */          \
  X(DROP_FRAGMENT, "fragment")             /* A fragment can hide its ports. */              \
  X(DROP_SIBLING, "sibling")               /* For another subnet of the pool. */             \
  X(DROP_HOST_PORT, "host-port")           /* For the gateway's address but not its port. */ \
  X(DROP_DESTINATION, "destination")       /* For any other address, the host's included. */

#define FENCE_CONSTANT(constant, name) constant,
enum drop_reason { PASS, FENCE_DROP_REASONS(FENCE_CONSTANT) };

// The value of `leases`, whose key is the index of the host's end of the veth. Addresses and ports are in
// host byte order.
struct lease {
  char link[FENCE_LINK_NAME_SIZE];
  __u32 sandbox;
  __u32 gateway;
  __u32 pool;
  __u32 pool_mask;
  __u32 stand_ins;  // The first of the addresses by which the sandbox knows its subnet's upper half.
  __u32 inner;      // If not 0, the sandbox knows its subnet as this one, and `http_port` as `inner_port`.
  __u16 inner_port;
  __u8 sandbox_mac[6];
  __u16 http_port;
  __u16 steered_port;  // Of the listener that takes connections to the subnet's upper half.
  __u16 dns_port;      // Of the UDP socket that the sandbox sees as port 53.
  __u32 second;        // In which `samples` drops were sent to the ring buffer.
  __u32 samples;
};

// An entry of the ring buffer `samples`.
struct drop_sample {
  __u32 link_index;
  enum drop_reason reason;
  __u32 address;
  __u16 port;
  __u8 protocol;
};

// The key of `direct`, a longest-prefix map. A key is there if such packets may leave the host.
struct direct_key {
  __u32 prefix;  // Of the fields below, in bits.
  __u32 link_index;
  __u16 protocol;
  __u16 port;
  __u32 address;  // In network byte order.
};

// The key of `drops`, whose value counts packets. For DROP_NO_LEASE the link is empty.
struct drop_key {
  char link[FENCE_LINK_NAME_SIZE];
  enum drop_reason reason;
};
