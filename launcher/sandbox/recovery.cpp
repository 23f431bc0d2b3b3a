#include "launcher/sandbox/recovery.h"

#include "common/protocol/launcher.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"
#include "launcher/host/user_namespace.h"
#include "launcher/sandbox/overlay.h"

namespace cordon::launcher {

namespace {

// Versions 1 and 2, from before there were bases.
struct UncapturedWithoutBase {
  std::string workspace;
  std::string git_dir;  // Its paths count as lying below .git/.
  int64_t started_ns = 0;
  std::vector<std::string> covered;
};
CORDON_FORMAT(UncapturedWithoutBase, ("uncaptured_changes", 2), workspace, git_dir, started_ns, covered)

UncapturedChanges Migrate(const UncapturedWithoutBase& old) {
  UncapturedChanges run{{{old.workspace}}, old.started_ns};
  if (!old.git_dir.empty()) run.trees.push_back({.path = old.git_dir, .is_repository = true});
  for (const std::string& path : old.covered) {
    const bool is_in_second = !old.git_dir.empty() && path.starts_with(".git/");
    run.trees.at(is_in_second ? 1 : 0).masked.push_back(path.substr(is_in_second ? 5 : 0));
  }
  return run;
}

}  // namespace

UncapturedChanges ReadUncaptured(const fs::path& folder) {
  const Document stored = Document::Parse(ReadFile(folder / stored::kUncaptured));
  auto run =
      stored.version <= 2 ? Migrate(stored.As<UncapturedWithoutBase>()) : stored.As<UncapturedChanges>();
  run.has_lost_writes = true;  // After a crash, assume so.
  return run;
}

void RecoverChanges(const Context& context, const Caller& caller, const fs::path& folder,
                    const UncapturedChanges& run, std::vector<Fd> fds) {
  FdQueue opened(std::move(fds));
  const Fd mount_namespace = opened.Take();
  const RunIdentity identity = RunIdentity::Create();
  const Stage stage(context.instance);
  const Scratch scratch(folder / stored::kDisk, identity.ids.inspector, stage / "scratch");

  // The files have the uids that the run had. With no upper layer, the power went before anything was
  // written.
  const auto upper = StatusAt(AT_FDCWD, Overlay::UpperLayer(scratch, run.trees.at(0), 0));
  const bool was_handed_over = upper && upper->st_uid != 0;
  if (was_handed_over && (upper->st_uid <= RunIds::kLowest || upper->st_uid > RunIds::kHighest))
    Fail(Code::kProtocolError, "the crashed run's disk is damaged: its files belong to no run");
  const Sharer sharer{&caller, *mount_namespace,
                      was_handed_over ? RunIds::OfAgent(upper->st_uid) : identity.ids};
  std::vector<Overlay> overlays;
  for (const Tree& tree : run.trees) {
    if (!was_handed_over || !fs::exists(Overlay::UpperLayer(scratch, tree, overlays.size()))) break;
    overlays.emplace_back(stage, scratch, sharer, tree, OpenedTree::Take(opened, tree), overlays.size())
        .MountAfterCrash();
  }
  ChangeCapture capture(*Inspector::OpenProgram(context.programs), sharer.ids, run, overlays, folder);
  capture.Keep(capture.inspector().AwaitResult<Captured>(ChangeCapture::kJob, After(kCaptureLimit)));
  fs::remove(folder / stored::kDisk);
}

}  // namespace cordon::launcher
