#include "launcher/sandbox/workspace.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxCovers = 10'000;

Layers MountLower(const Stage& stage, const Scratch& scratch, const Offer& offer, int opened,
                  const std::string& name, const std::string& what) {
  Layers layers{stage / "lower" / name, scratch.path() / ("upper-" + name), name == "git" ? ".git/" : ""};
  MakeFolder(stage / "lower", 0700);
  AttachMount(*MountForRun(offer, opened, what, Writes::kRefused), layers.lower);
  Stage::RefuseMountsBelow(layers.lower, what);
  return layers;
}

}  // namespace

WorkspaceMounts::WorkspaceMounts(const Stage& stage, const Scratch& scratch, const Offer& offer,
                                 const RunRequest& request, int workspace, int git_dir)
    : stage_(&stage),
      agent_(offer.ids.agent),
      state_{request.policy.workspace.path, request.git_dir,
             std::chrono::system_clock::now().time_since_epoch().count()} {
  Add(scratch, offer, workspace, "workspace", state_.workspace, request.policy.workspace.in_place);
  if (git_dir >= 0) Add(scratch, offer, git_dir, "git", state_.git_dir, request.policy.workspace.in_place);
}

void WorkspaceMounts::Add(const Scratch& scratch, const Offer& offer, int opened, const std::string& name,
                          const std::string& what, bool in_place) {
  const char* target = placements_.empty() ? guest::kWork : guest::kGitDir;
  if (in_place) {
    placements_.push_back(
        {stage_->ShowShared(*MountForRun(offer, opened, what, Writes::kAllowed), name), target});
    return;
  }
  const Layers& layers = layers_.emplace_back(MountLower(*stage_, scratch, offer, opened, name, what));
  const fs::path spare = scratch.path() / ("spare-" + name);
  MakeFolder(spare, 0700);
  MakeFolder(layers.upper, (StatusOf(opened).st_mode & (ACCESSPERMS | S_ISGID)) | S_IRWXU);
  Check(chown(layers.upper.c_str(), offer.ids.agent, offer.ids.agent), "hand over the workspace");
  // With redirect_dir, renaming a folder works as it does anywhere else.
  const Fd overlay = NewMount("overlay", {{"lowerdir", layers.lower},
                                          {"upperdir", layers.upper},
                                          {"workdir", spare},
                                          {"redirect_dir", "on"},
                                          {"metacopy", "off"},
                                          {"index", "off"}});
  placements_.push_back({stage_->ShowOwn(*overlay, name), target});
}

bool WorkspaceMounts::TryGate() {
  try {
    if (layers_.size() == 1) gate_.emplace(path());
  } catch (const Error&) {
    return false;  // The kernel lacks it.
  }
  return gate_.has_value();
}

void WorkspaceMounts::Apply(const CoverList& covers) {
  if (covers.covers.size() > kMaxCovers)
    Fail("more than {} are to be hidden or guarded; hide their folders instead", Count(kMaxCovers, "file"));
  // The gate rests on gVisor opening what it walks through. Had it not, something could have been moved.
  for (const auto& [name, type] :
       gate_ ? ListFolder(*Open(layers_.front().upper, O_PATH)) : std::vector<FolderEntry>()) {
    if (type == S_IFCHR || (type == S_IFREG && !fs::is_empty(layers_.front().upper / name)))
      Fail("the workspace was changed before its secret files were hidden");
  }
  for (const Cover& cover : covers.covers) {
    if (gate_ && !cover.path.contains('/')) gate_->Bar(cover.path);
    Apply(cover);
    state_.covered.push_back(cover.path);
  }
  if (gate_) gate_->Lift();
}

void WorkspaceMounts::Apply(const Cover& cover) {
  const bool in_git_dir = placements_.size() > 1 && cover.path.starts_with(".git/");
  const Fd top = Open(stage_->Find(placements_.at(in_git_dir ? 1 : 0).source), O_PATH);
  const Fd target = OpenBeneath(*top, cover.path.substr(in_git_dir ? 5 : 0), O_PATH);
  if (!target && (errno == ENOENT || errno == EACCES)) return;  // Then the agent cannot get at it either.
  const mode_t type = StatusOf(Check(*target, "cover {}", cover.path)).st_mode & S_IFMT;
  if (type != S_IFREG && type != S_IFDIR) return;

  Fd source = Duplicate(*target);
  if (cover.kind == Cover::Kind::kHidden || cover.kind == Cover::Kind::kReplaced) {
    const fs::path stand_in = *stage_ / fmt::format("stand-in-{}", stand_ins_++);
    const mode_t mode = cover.kind == Cover::Kind::kHidden ? 0 : 0444;
    type == S_IFDIR ? MakeFolder(stand_in, 0) : WriteFile(stand_in, cover.content, mode);
    // Or git would not trust a .git file.
    Check(chown(stand_in.c_str(), agent_, agent_), "cover {}", cover.path);
    source = Open(stand_in, O_PATH);
  }
  const Fd mount = CloneMount(*source, cover.path);
  const int error =
      cover.kind == Cover::Kind::kPinned ? 0 : TryRestrictMount(*mount, kInert | MOUNT_ATTR_RDONLY);
  if (error != 0) Fail("make {} read-only: {}", cover.path, std::strerror(error));
  Check(move_mount(*mount, "", *target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH), "cover {}",
        cover.path);
}

void WorkspaceMounts::NoteIn(const fs::path& folder) const {
  if (IsCopyOnWrite()) ReplaceFile(folder / stored::kUnsettled, Encode(state_));
}

bool WorkspaceMounts::IsUntouched() const {
  return std::ranges::all_of(layers_, [](const Layers& layers) { return fs::is_empty(layers.upper); });
}

void Settle(const Context& context, const Caller& caller, const fs::path& folder, const Unsettled& run,
            const std::vector<Fd>& fds) {
  if (fds.size() != (run.git_dir.empty() ? 2 : 3)) Fail("the request's descriptors are amiss");
  const Stage stage(context.instance);
  const Scratch scratch(folder / stored::kDisk, stage / "scratch");
  const Offer offer{&caller, *fds[0], RunIds(getpid())};
  std::vector<Layers> trees = {MountLower(stage, scratch, offer, *fds[1], "workspace", run.workspace)};
  if (fds.size() > 2) trees.push_back(MountLower(stage, scratch, offer, *fds[2], "git", run.git_dir));
  std::erase_if(trees, [](const Layers& tree) {
    return !fs::exists(tree.upper);
  });  // The power went before it was written.
  Capture(trees, run, folder);
  fs::remove(folder / stored::kDisk);
}

}  // namespace cordon::launcher
