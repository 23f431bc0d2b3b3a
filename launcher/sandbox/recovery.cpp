#include "launcher/sandbox/recovery.h"

#include "common/protocol/launcher.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"
#include "launcher/host/user_namespace.h"
#include "launcher/sandbox/overlay.h"

namespace cordon::launcher {

void RecoverChanges(const Context& context, const Caller& caller, const fs::path& folder,
                    const UncapturedChanges& run, std::vector<Fd> fds) {
  FdQueue opened(std::move(fds));
  const Fd mount_namespace = opened.Take();
  const RunIdentity identity = RunIdentity::Create();
  const Stage stage(context.instance);
  const Scratch scratch(folder / stored::kDisk, identity.ids.inspector, stage / "scratch");

  // The files have the uids that the run had. With no upper layer, the power went before anything was
  // written.
  const auto upper = StatusAt(AT_FDCWD, UpperLayer(scratch, "workspace"));
  const bool was_handed_over = upper && upper->st_uid != 0;
  if (was_handed_over && (upper->st_uid <= RunIds::kLowest || upper->st_uid > RunIds::kHighest))
    Fail(Code::kProtocolError, "the crashed run's disk is damaged: its files belong to no run");
  const Sharer sharer{&caller, *mount_namespace,
                      was_handed_over ? RunIds::OfAgent(upper->st_uid) : identity.ids};
  std::vector<Layers> trees;
  for (const auto& [name, what] : {std::pair{"workspace", run.workspace}, {"git", run.git_dir}}) {
    if (what.empty() || !was_handed_over || !fs::exists(UpperLayer(scratch, name))) break;
    Layers& layers = trees.emplace_back(MountLower(stage, scratch, sharer, *opened.Take(), name, what));
    layers.merged =
        NewMount("overlay", {{"lowerdir", fmt::format("{}:{}", layers.upper.native(), layers.lower.native())},
                             {"redirect_dir", "follow"}});
    AttachMount(*layers.merged, stage / "merged" / name);
  }

  ChangeCapture capture(*Inspector::OpenProgram(context.programs), sharer.ids, run, trees, folder);
  capture.Commit(capture.inspector().AwaitResult<Captured>(ChangeCapture::kJob, After(kCaptureLimit)));
  fs::remove(folder / stored::kDisk);
}

}  // namespace cordon::launcher
