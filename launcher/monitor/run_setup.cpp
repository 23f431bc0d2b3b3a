#include "launcher/monitor/run_setup.h"

#include <unistd.h>

#include "launcher/host/ceilings.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"
#include "launcher/sandbox/rootfs.h"

namespace cordon::launcher {
namespace {

LiveRun Describe(const Slot& slot, const RunOrder& order, bool warm) {
  const Limits& limits = order.request.policy.limits;
  LiveRun run{
      .id = slot.registration.id(),
      .name = order.request.name,
      .owner = order.caller.uid,
      .started_ms = NowMs(),
      .address = FormatIpv4(slot.network.lease().subnet.Sandbox()),
      .launcher = getpid(),
      .warm = warm,
      .pids = limits.pids,
      .deadline_ms = (Clock::now().time_since_epoch() / std::chrono::milliseconds(1)) + limits.timeout_ms};
  for (size_t room = 4 * kKiB; const std::string& word : order.request.command) {  // Enough to know it by.
    if (room == 0) break;
    room -= std::min(room, run.command.emplace_back(word.substr(0, room)).size() + 1);
  }
  return run;
}

// Root writes this line, so that no supervisor can say whose run it was or what it was allowed.
json::object StartLine(const LiveRun& run, Policy policy) {
  // An argument or a variable's value may be a prompt, or a secret that Cordon was not told of.
  for (auto& [name, value] : policy.env) value.clear();
  for (std::string& pattern : policy.output.patterns) pattern.clear();
  json::object line = {
      {"version", kRecordVersion}, {"id", run.id},
      {"name", run.name},          {"owner", run.owner},
      {"address", run.address},    {"program", run.command.empty() ? "" : run.command.front()},
      {"warm", run.warm}};
  line.emplace("policy", Encode(policy));
  return line;
}

}  // namespace

RunSetup::RunSetup(const Context& context, Slot& slot, RunOrder& order, bool warm)
    : disk_under_ceiling(AdmitToStore(context, order.caller, order.request.policy.limits)),
      run(Describe(slot, order, warm)),
      folder(Store(context).FolderOf(Store::EntryOf(run))) {
  const RunRequest& request = order.request;
  std::function<void(const std::vector<LiveRun>&)> admit;
  if (!run.name.empty() || !order.caller.IsRoot())
    admit = [&](const std::vector<LiveRun>& live) {
      AdmitBesideLiveRuns(context, order.caller, request, live);
    };
  slot.registration.Publish(run, admit);
  ++(warm ? context.counters->warm_starts : context.counters->cold_starts);

  record = Store(context).Begin(Store::EntryOf(run));
  Chain chain;
  WriteAll(*record, chain.Append("start", StartLine(run, request.policy)), "the run's record");
  // Opened anew, so that the supervisor has no share in the lock.
  const Fd for_appending = Open(folder / stored::kRecord, O_WRONLY | O_APPEND);
  std::vector<int> fds = {*for_appending};
  if (order.supervisor_channel) fds.push_back(*order.supervisor_channel);
  slot.supervisor->channel.Post(Assign{run, request.policy, request.terminal,
                                       slot.network.lease().GatewayUrl(), chain, disk_under_ceiling},
                                fds);
  order.supervisor_channel = {};
}

void RunSetup::Prepare(Slot& slot, RunOrder& order) {
  const Policy& policy = order.request.policy;
  std::vector<int> sockets = slot.network.GatewaySockets();
  sockets.push_back(*order.secrets_channel);
  slot.gateway->channel.Send(GatewaySetup{policy, slot.network.lease()}, sockets);
  order.secrets_channel = {};
  if (!policy.direct.empty()) slot.network.Open(OpenDirect{policy.direct, policy.deny});

  const Sharer sharer{&order.caller, *order.mount_namespace, slot.identity.ids};
  SetUpMounts mounts{slot.placements};
  if (order.workspace) {
    workspace.emplace(*slot.sandbox, slot.stage, *slot.scratch, sharer, order.request, *order.workspace,
                      *order.git_dir);
    mounts.placements.pop_back();  // The empty /work.
    std::ranges::copy(workspace->Placements(), std::back_inserter(mounts.placements));
  }
  for (size_t i = 0; i < policy.mounts.size(); ++i) {
    const auto& [source, target] = policy.mounts[i];
    const Fd mount = MountForRun(sharer, *order.mounts[i], source, Writes::kRefused);
    if (!order.image) MakeMountPoint(slot.stage / "root", target, S_ISDIR(StatusOf(*mount).st_mode));
    mounts.placements.push_back(
        {slot.sandbox->Share(*mount, std::to_string(i), Sharing::kShared).in_guest, target});
  }
  slot.supervisor->channel.Post(mounts);

  // The rest is done while the init mounts.
  slot.scratch->Keep(folder / stored::kDisk);
  if (disk_under_ceiling) slot.scratch->LimitTo(*disk_under_ceiling);
  std::vector<Fd> handed;
  if (order.request.detached) {
    handed.push_back(Lock(folder / stored::kLog, O_RDWR | O_CREAT));
    Check(fchown(*handed.back(), order.caller.uid, order.caller.gid),
          "hand over the log");  // For their quota.
  }
  if (workspace) {
    for (const Layers& layers : workspace->layers()) handed.push_back(Open(layers.upper, O_RDONLY));
    if (policy.workspace.in_place) disk_watch.emplace(slot, workspace->path(), policy.limits.disk);
  }
  slot.supervisor->channel.Post(
      RunPrepared{order.request.detached, workspace ? workspace->layers().size() : 0}, Borrow(handed));
}

}  // namespace cordon::launcher
