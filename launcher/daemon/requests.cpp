#include "launcher/daemon/requests.h"

#include <unistd.h>

#include "common/base/text.h"
#include "common/sys/checksum.h"
#include "launcher/daemon/metrics.h"
#include "launcher/daemon/warm_pool.h"
#include "launcher/host/ceilings.h"
#include "launcher/host/store.h"
#include "launcher/monitor/monitor.h"
#include "launcher/monitor/pool.h"
#include "launcher/sandbox/recovery.h"
#include "launcher/sandbox/runtime.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::minutes kSealLimit{1};

// A warm sandbox holds nothing of a caller's, and so no other init.
bool HasInstalledInit(const Context& context, const SandboxSpec& spec) {
  return !spec.StartsEmpty() || spec.init_checksum == Checksum(ReadFile(context.programs / "cordon-init"));
}

class Request {
 public:
  Request(const Context& context, ClientConnection& client, std::vector<Fd> fds, int misses)
      : context_(&context),
        misses_(misses),
        client_(&client),
        caller_(Caller::Of(client.fd())),
        fds_(std::move(fds)),
        store_(context) {}

  // These are all that the launcher will do for a caller.

  void operator()(RunRequest request) {
    Validate(request.policy);
    ValidateRunName(request.name);
    Submission submission(*client_, std::move(request), std::move(fds_));
    const Blueprint blueprint = submission.MakeBlueprint();
    const bool may_be_warm = !submission.request.cold && HasInstalledInit(*context_, blueprint.spec);
    if (may_be_warm && HandOver(instance(), blueprint.KindName(), submission)) return;

    // What would refuse the run is tried before it costs a boot.
    Runtime::Named(*context_, blueprint.spec.runtime);
    if (!caller_.IsRoot()) AdmitBesideLiveRuns(*context_, caller_, submission.request, LiveRuns(instance()));
    AdmitToStore(*context_, caller_, submission.request);
    FreeSubnetIfShort(*context_);
    Slot slot(*context_, blueprint, &submission);
    // Only a boot shows that the caller's descriptors are what they should be, and so are safe for the daemon
    // to hold.
    if (may_be_warm) ReportMiss(misses_, blueprint);
    try {
      Monitor(*context_, slot, submission, false).Run();
    } catch (const std::exception& error) {
      client_->Post(Failure::Of(error));  // Before the slot's slow clean-up.
    }
  }

  // What the run then says is between it and the client.
  void operator()(const ListRequest& request) {
    const auto runs = request.run.empty() ? LiveRuns(instance())
                                          : std::vector{FindLiveRun(instance(), caller_, request.run)};
    for (const LiveRun& run : runs) {
      if (!caller_.MayControl(run.owner)) continue;
      const Fd control = request.connects ? ConnectToControl(instance(), run) : Fd();
      client_->Send(run, control ? std::vector{*control} : std::vector<int>());
    }
    client_->Send(Ok{});
  }

  void operator()(const KillRequest& request) {
    const LiveRun run = FindLiveRun(instance(), caller_, request.run);
    StopRuns(instance(), {run}, {Code::kKilled, "cordon kill"});
    client_->Send(Ok{});
    store_.AwaitSeal(Store::EntryOf(run), After(kSealLimit));
  }

  void operator()(const StoredQuery& request) {
    auto runs = request.run.empty() ? store_.VisibleTo(caller_)
                                    : std::vector{RunFinder(store_, caller_).Find(request.run)};
    store_.Describe(runs, LiveRuns(instance()));
    client_->Send(StoredRuns{std::move(runs)});
  }

  void operator()(const OpenStored& request) {
    std::vector runs = {RunFinder(store_, caller_).Find(request.run)};
    store_.Describe(runs, LiveRuns(instance()));
    const StoredRun& run = runs.front();
    if (request.part == OpenStored::Part::kChanges && run.is_live && SendLiveChanges(runs.front())) return;
    const bool has_ended = !run.is_live && store_.AwaitSeal(run, After(kReplyLimit / 2));

    std::vector<const char*> names = {request.part == OpenStored::Part::kLog ? stored::kLog
                                                                             : stored::kRecord};
    if (request.part == OpenStored::Part::kChanges) {
      if (!has_ended)
        throw Error(Code::kRunIsLive, "the run is still live", {{"run", run.id}, {"wanted", "changes"}});
      RecoverIfNeeded(run);
      names = {stored::kChanges, stored::kContents};
    }
    const fs::path folder = store_.FolderOf(run);
    if (!fs::exists(folder / names.front())) names.clear();
    std::vector<Fd> files;
    files.reserve(names.size());
    for (const char* name : names) files.push_back(Open(folder / name, O_RDONLY));
    client_->Send(Ok{}, Borrow(files));
  }

  void operator()(const MarkApplied& request) {
    if (request.applied && request.applied->size() > 64) client_->FailAsUnexpected();
    UpdateWorkNote(store_.FolderOf(RunFinder(store_, caller_).Find(request.run)), [&](WorkNote& note) {
      note.applied = request.applied;
      // Changes that an earlier release kept have no fingerprint yet.
      if (note.layers.empty()) note.fingerprint = request.applied.value_or("");
    });
    client_->Send(Ok{});
  }

  void operator()(const MarkPaused& request) {
    UpdateWorkNote(store_.FolderOf(RunFinder(store_, caller_).Find(request.run)),
                   [&](WorkNote& note) { note.is_paused = request.is_paused; });
    client_->Send(Ok{});
  }

  void operator()(const MakeProjects& /*request*/) {
    const fs::path folder = instance().Projects(caller_.uid);
    MakeFolder(folder, 0700);
    Check(chown(folder.c_str(), caller_.uid, caller_.gid), "hand over {}", folder.native());
    client_->Send(Ok{});
  }

  void operator()(const RemoveStored& request) {
    const RunFinder finder(store_, caller_);
    Removed removed;
    std::vector<StoredRun> runs;
    const auto attempt = [&](const std::function<void()>& step) {
      try {
        step();
      } catch (const std::exception& error) {
        removed.failures.push_back(Failure::Of(error));
      }
    };
    for (const std::string& word : request.runs) attempt([&] { runs.push_back(finder.Find(word)); });
    store_.Describe(runs, LiveRuns(instance()));
    for (const StoredRun& run : runs) attempt([&] { store_.Remove(run); });
    client_->Send(removed);
  }

  void operator()(const NetworkQuery& request) {
    NetplaneChannel netplane = ConnectToNetplane(instance());
    netplane.Send(request);
    // Sooner than the client gives up on us, so that it hears which daemon is at fault.
    client_->Send(netplane.Expect<NetworkStatus>(nullptr, After(kReplyLimit / 2)));
  }

  void operator()(const KeyQuery& /*request*/) { client_->Send(TextReply{context_->key.PublicPem()}); }
  void operator()(const MetricsQuery& /*request*/) { client_->Send(TextReply{Metrics(*context_)}); }

  void operator()(const Shutdown& /*request*/) {
    if (!caller_.IsRoot()) Fail(Code::kPermissionDenied, "only root can end every run");
    const auto runs = LiveRuns(instance());
    StopRuns(instance(), runs, {Code::kKilled, "cordon down"});
    for (const auto deadline = After(kSealLimit); const LiveRun& run : runs)
      store_.AwaitSeal(Store::EntryOf(run), deadline);
    client_->Send(Ok{});
  }

  void operator()(const auto& /*only as a later message*/) { client_->FailAsUnexpected(); }

 private:
  const Instance& instance() const { return context_->instance; }

  // Returns false if the run has ended meanwhile, and notes that in `run`.
  bool SendLiveChanges(StoredRun& run) {
    const auto runs = LiveRuns(instance());
    if (const auto live = std::ranges::find(runs, run.id, &LiveRun::id); live != runs.end()) {
      if (live->framing == Framing::kVersion1) return false;
      LauncherChannel monitor(ConnectToMonitor(instance(), *live), "the run's monitor");
      monitor.Post(OpenStored{run.id, OpenStored::Part::kChanges});
      // If the client gives up, hanging up on the monitor thaws the run.
      if (monitor.fd() >= 0 &&
          AwaitReadable(std::array{monitor.fd(), client_->fd()}, After(kCaptureLimit)) == client_->fd())
        return true;
      if (auto answer = monitor.fd() < 0 ? std::nullopt : monitor.Receive()) {
        std::vector<Fd> files;
        monitor.Unwrap<Ok>(std::move(answer), &files);
        client_->Send(Ok{}, Borrow(files));
        return true;
      }
    }
    run.is_live = false;
    return false;
  }

  void RecoverIfNeeded(const StoredRun& run) {
    const fs::path folder = store_.FolderOf(run);
    const Fd turn = Open(folder, O_RDONLY);
    if (!TryLock(*turn, LOCK_EX, After(kReplyLimit / 2)))
      Fail(Code::kNoAnswer, "another command is still recovering the run's changes");
    if (!fs::exists(folder / stored::kUncaptured)) return;
    if (run.owner != caller_.uid)
      Fail(Code::kPermissionDenied, "the run crashed, and only its own user can recover its changes");
    const auto uncaptured = ReadUncaptured(folder);
    std::vector<Fd> fds;
    client_->Ask<FoldersOpened>(FoldersNeeded{uncaptured.trees}, &fds);
    RecoverChanges(*context_, caller_, folder, uncaptured, std::move(fds));
  }

  const Context* context_;
  int misses_;
  ClientConnection* client_;
  Caller caller_;
  std::vector<Fd> fds_;
  Store store_;
};

}  // namespace

void AnswerCaller(const Context& context, Fd socket, int misses) {
  ClientConnection client(std::move(socket), "the client");
  try {
    if (auto request = client.Receive())
      std::visit(Request(context, client, std::move(request->fds), misses), std::as_const(request->message));
  } catch (const std::exception& error) {
    client.Post(Failure::Of(error));
  }
}

}  // namespace cordon::launcher
