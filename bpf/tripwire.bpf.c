// Kills a process of a watched uid that executes a program. A booted Sentry and its gofer never do, so one
// that does has been taken over.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define SIGKILL 9

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 65536);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, __u32);
  __type(value, __u64);  // The id of the sandbox's cgroup.
} watched SEC(".maps");

// Of uids.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1 << 16);
} trips SEC(".maps");

SEC("raw_tp/sched_process_exec")
int cordon_tripwire(void) {
  __u32 uid = bpf_get_current_uid_gid();
  const __u64* cgroup = bpf_map_lookup_elem(&watched, &uid);
  // An entry can outlive its run, while its netplane is down. A later run with that uid has a later cgroup.
  if (!cgroup || bpf_get_current_cgroup_id() > *cgroup) return 0;
  bpf_ringbuf_output(&trips, &uid, sizeof uid, 0);
  bpf_send_signal(SIGKILL);
  return 0;
}

char licence[] SEC("license") = "Dual MIT/GPL";
