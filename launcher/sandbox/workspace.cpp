#include "launcher/sandbox/workspace.h"

#include <sys/mount.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxCovers = 10'000;

}  // namespace

WorkspaceMounts::WorkspaceMounts(Sandbox& sandbox, const Stage& stage, const Scratch& scratch,
                                 const Sharer& sharer, const RunRequest& request, int workspace, int git_dir)
    : sandbox_(&sandbox),
      stage_(&stage),
      agent_(sharer.ids.agent),
      state_{request.policy.workspace.path, git_dir < 0 ? "" : request.git_dir,
             std::chrono::system_clock::now().time_since_epoch().count()} {
  Add(scratch, sharer, workspace, "workspace", state_.workspace, request.policy.workspace.in_place);
  if (git_dir >= 0) Add(scratch, sharer, git_dir, "git", state_.git_dir, request.policy.workspace.in_place);
}

void WorkspaceMounts::Add(const Scratch& scratch, const Sharer& sharer, int opened, const std::string& name,
                          const std::string& what, bool in_place) {
  if (in_place) {
    trees_.push_back(
        sandbox_->Share(*MountForRun(sharer, opened, what, Writes::kAllowed), name, Sharing::kShared));
    return;
  }
  Layers& layers = layers_.emplace_back(MountLower(*stage_, scratch, sharer, opened, name, what));
  const fs::path spare = scratch.path() / ("spare-" + name);
  MakeFolder(spare, 0700);
  MakeFolder(layers.upper, (StatusOf(opened).st_mode & (ACCESSPERMS | S_ISGID)) | S_IRWXU);
  Check(chown(layers.upper.c_str(), agent_, agent_), "hand over the workspace");
  // With redirect_dir, renaming a folder works as it does anywhere else.
  layers.merged = NewMount("overlay", {{"lowerdir", layers.lower},
                                       {"upperdir", layers.upper},
                                       {"workdir", spare},
                                       {"redirect_dir", "on"},
                                       {"metacopy", "off"},
                                       {"index", "off"}});
  trees_.push_back(sandbox_->Share(*layers.merged, name, Sharing::kExclusive));
}

std::vector<Placement> WorkspaceMounts::Placements() const {
  std::vector<Placement> placements = {{trees_.front().in_guest, guest::kWork}};
  if (trees_.size() > 1) placements.push_back({trees_.back().in_guest, guest::kGitDir});
  return placements;
}

bool WorkspaceMounts::TryGate() {
  try {
    if (layers_.size() == 1 && sandbox_->OpensWhatItWalks()) gate_.emplace(path());
  } catch (const Error&) {
    return false;  // The kernel lacks it.
  }
  return gate_.has_value();
}

void WorkspaceMounts::Watch(Poller& poller) {
  if (gate_) poller.OnReadable(gate_->fd(), [this] { gate_->Answer(); });
}

// The gate rests on the runtime opening what it walks through. Had it not, the run could have moved or linked
// what is to be hidden, and that would show in the upper layer.
void WorkspaceMounts::RequireUntouched(const Cover& cover) const {
  const std::string top = cover.path.substr(0, cover.path.find('/'));
  const auto status = StatusAt(*Open(layers_.front().upper, O_PATH), top);
  if (status && !S_ISDIR(status->st_mode) && (!S_ISREG(status->st_mode) || status->st_size > 0))
    Fail(Code::kSandboxFailed, "the workspace was changed before its secret files were hidden");
}

void WorkspaceMounts::Apply(const CoverList& covers) {
  if (covers.covers.size() > kMaxCovers)
    Fail("more than {} are to be hidden or guarded; hide their folders instead", Count(kMaxCovers, "file"));
  for (const Cover& cover : covers.covers) {
    if (gate_) RequireUntouched(cover);
    if (gate_ && !cover.path.contains('/')) gate_->Bar(cover.path);
    Apply(cover);
    state_.covered.push_back(cover.path);
  }
  if (gate_) gate_->Lift();
}

void WorkspaceMounts::Apply(const Cover& cover) {
  const bool in_git_dir = trees_.size() > 1 && cover.path.starts_with(".git/");
  const Fd top = Open(trees_.at(in_git_dir ? 1 : 0).on_host, O_PATH);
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
  if (error != 0) Fail(Code::kSystemError, "make {} read-only: {}", cover.path, std::strerror(error));
  Check(move_mount(*mount, "", *target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH), "cover {}",
        cover.path);
}

}  // namespace cordon::launcher
