#include "launcher/monitor/run_setup.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/host/ceilings.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {
namespace {

LiveRun Describe(const Slot& slot, const Submission& submission, bool warm) {
  const Limits& limits = submission.request.policy.limits;
  LiveRun run{
      .id = slot.registration.id(),
      .name = submission.request.name,
      .owner = submission.caller.uid,
      .started_ms = NowMs(),
      .address = FormatIpv4(slot.network.lease().subnet.Sandbox()),
      .launcher = getpid(),
      .warm = warm,
      .pids = limits.pids,
      .deadline_ms = (Clock::now().time_since_epoch() / std::chrono::milliseconds(1)) + limits.timeout_ms,
      .pause_grace_ms = submission.request.policy.PauseGrace() / std::chrono::milliseconds(1)};
  for (size_t room = 4 * kKiB;
       const std::string& word : submission.request.command) {  // Enough to know it by.
    if (room == 0) break;
    room -= std::min(room, run.command.emplace_back(word.substr(0, room)).size() + 1);
  }
  return run;
}

// An accepted Unix socket belongs to the network namespace of the peer that connected.
bool SharesNetwork(int client) {
  const auto namespace_of = [](int socket) {
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    Check(getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size),
          "read a socket's network namespace");
    return cookie;
  };
  return namespace_of(client) == namespace_of(*MakeSocketPair().first);
}

WorkNote NoteOf(const Submission& submission) {
  WorkNote note{.group = submission.caller.gid};
  for (const Share& share : submission.request.shares) {
    if (note.layers.empty()) note.project = share.tree.path.substr(0, PATH_MAX);
    for (const auto& [path, bytes] : share.tree.layers)
      note.layers.push_back({path.substr(0, PATH_MAX), bytes});
  }
  return note;
}

// Root writes this line, so that no supervisor can say whose run it was or what it was allowed.
json::object StartLine(const LiveRun& run, Policy policy, const std::string& parent) {
  // An argument or a variable's value may be a prompt, or a secret that Cordon was not told of.
  for (auto& [name, value] : policy.env) value.clear();
  for (std::string& pattern : policy.output.patterns) pattern.clear();
  json::object line = {
      {"version", kRecordVersion}, {"id", run.id},
      {"name", run.name},          {"owner", run.owner},
      {"address", run.address},    {"program", run.command.empty() ? "" : run.command.front()},
      {"warm", run.warm}};
  if (!parent.empty()) line.emplace("parent", parent.substr(0, 64));
  line.emplace("policy", Encode(policy));
  return line;
}

}  // namespace

RunSetup::RunSetup(const Context& context, Slot& slot, Submission& submission, bool warm)
    : disk_under_ceiling(AdmitToStore(context, submission.caller, submission.request)),
      run(Describe(slot, submission, warm)),
      folder(Store(context).FolderOf(Store::EntryOf(run))) {
  std::ranges::copy(context.config.deny, std::back_inserter(submission.request.policy.deny));
  const RunRequest& request = submission.request;
  std::function<void(const std::vector<LiveRun>&)> admit;
  if (!run.name.empty() || !submission.caller.IsRoot()) {
    admit = [&](const std::vector<LiveRun>& live) {
      AdmitBesideLiveRuns(context, submission.caller, request, live);
    };
  }
  if (request.memory) slot.RestoreAddresses(request.memory->network);
  slot.registration.Publish(run, admit);
  ++(warm ? context.counters->warm_starts : context.counters->cold_starts);

  record = Store(context).Begin(Store::EntryOf(run));
  Chain chain;
  WriteAll(*record, chain.Append("start", StartLine(run, request.policy, request.parent)),
           "the run's record");
  // Opened anew, so that the supervisor has no share in the lock.
  const Fd for_appending = Open(folder / stored::kRecord, O_WRONLY | O_APPEND);
  std::vector<int> fds = {*for_appending};
  if (submission.supervisor_channel) fds.push_back(*submission.supervisor_channel);
  slot.supervisor->channel.Post(
      Assign{run, request.policy, request.terminal, slot.network.lease().GatewayUrl(), chain,
             disk_under_ceiling, request.has_earlier_changes},
      fds);
  submission.supervisor_channel = {};
}

void RunSetup::StartCapture(const Slot& slot, std::optional<ChangeCapture>& capture) const {
  UncapturedChanges state = shares->state();
  state.has_lost_writes = slot.scratch->HasLostWrites();
  capture.emplace(*slot.inspector_program, slot.identity.ids, state, shares->overlays(), folder);
}

void RunSetup::Prepare(Slot& slot, Submission& submission) {
  const Policy& policy = submission.request.policy;
  std::vector<int> sockets = slot.network.GatewaySockets();
  sockets.push_back(*submission.secrets_channel);
  slot.gateway->channel.Send(GatewaySetup{policy, slot.network.lease(), run.id, run.name}, sockets);
  submission.secrets_channel = {};
  if (!policy.direct.empty()) {
    if (!submission.caller.IsRoot() && !SharesNetwork(submission.client.fd())) {
      Fail(Code::kPermissionDenied,
           "a direct rule uses the host's network, which you are not in; allow the host by name");
    }
    slot.network.Open(OpenDirect{policy.direct, policy.deny});
  }
  if (policy.limits.bandwidth) slot.network.Limit({*policy.limits.bandwidth}, slot.identity);

  const Sharer sharer{&submission.caller, *submission.mount_namespace, slot.identity.ids};
  mounts_ = {.placements = slot.placements};
  if (!policy.workspace.path.empty()) mounts_.placements.pop_back();  // The empty /work.
  if (!submission.image) submission.NeededMountPoints().MakeBelow(slot.stage / "root");
  shares.emplace(*slot.sandbox, slot.stage, *slot.scratch, sharer, submission.shares);
  std::ranges::copy(shares->placements(), std::back_inserter(mounts_.placements));
  // The rest is done while the init mounts. But gVisor caches what it sees, so it must not look too early.
  const RunRequest& request = submission.request;
  const bool is_fresh = !request.has_earlier_changes && !request.memory;
  if (is_fresh) slot.supervisor->channel.Post(mounts_);

  slot.scratch->Keep(folder / stored::kDisk);
  host_space.emplace(*slot.scratch, disk_under_ceiling, !shares->overlays().empty());
  checkpoints.emplace(slot, submission, *shares, steps);
  if (is_fresh) {
    Complete(slot, submission);
    return;
  }
  if (request.has_earlier_changes)
    steps.Add("restore the changes", [&] { return StartRestoringChanges(slot, submission); });
  if (request.memory) checkpoints->AddRestoration();
  steps.Then([&](const std::optional<Failure>& failure) {
    restored_views_.clear();
    if (failure) failure->Throw();
    if (!request.memory) slot.supervisor->channel.Post(mounts_);
    Complete(slot, submission);
  });
}

Inspector RunSetup::StartRestoringChanges(const Slot& slot, Submission& submission) {
  std::vector<Fd> fds = std::move(submission.restored);
  for (const Overlay& overlay : shares->overlays()) overlay.OpenMerged(restored_views_, fds);
  Inspector inspector = Inspector::AsAgent(*slot.inspector_program, slot.identity.ids);
  inspector.Start(RestoreChanges{}, Borrow(fds));
  return inspector;
}

void RunSetup::Complete(Slot& slot, const Submission& submission) {
  if (!shares->overlays().empty()) {
    ReplaceFile(folder / stored::kWorkNote, Serialized(NoteOf(submission)));
    // From now on, a crash leaves enough to capture the changes later.
    ReplaceFile(folder / stored::kUncaptured, Serialized(shares->state()));
  }
  std::vector<Fd> handed;
  if (submission.request.detached) {
    handed.push_back(Lock(folder / stored::kLog, O_RDWR | O_CREAT));
    Check(fchown(*handed.back(), submission.caller.uid, submission.caller.gid),
          "hand over the log");  // For their quota.
  }
  for (const Overlay& overlay : shares->overlays()) handed.push_back(overlay.OpenWrites(O_RDONLY));
  if (!shares->in_place().empty())
    disk_watch.emplace(slot, shares->in_place(), submission.request.policy.limits.disk);
  is_complete = true;
  slot.supervisor->channel.Post(RunPrepared{submission.request.detached, shares->overlays().size()},
                                Borrow(handed));
}

}  // namespace cordon::launcher
