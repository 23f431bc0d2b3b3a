#include "launcher/sandbox/shares.h"

#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxCovers = 10'000;

}  // namespace

size_t FoldersBesideWorkspace(const RunRequest& request) {
  const Policy& policy = request.policy;
  return policy.mounts.size() + policy.caches.size() + (policy.KeepsHome() ? 1 : 0) + (policy.root ? 1 : 0) +
         (policy.root && request.has_system_base ? 1 : 0);
}

std::vector<OpenedShare> OpenShares(const RunRequest& request, FdQueue& fds) {
  using enum OpenedShare::Access;
  const Policy& policy = request.policy;
  std::vector<OpenedShare> shares;
  const auto add = [&](std::string target, OpenedShare::Access access) {
    const Share* share = shares.size() < request.shares.size() ? &request.shares[shares.size()] : nullptr;
    if (!share || share->tree.layers.empty() == (access == kCopyOnWrite))
      Fail(Code::kProtocolError, "the request's folders are not those of its policy");
    shares.push_back({share, OpenedTree::Take(fds, share->tree), std::move(target), access});
  };
  if (!policy.workspace.path.empty()) {
    const auto access = policy.workspace.in_place ? kInPlace : kCopyOnWrite;
    add(GuestWorkspace(policy), access);
    if (request.shares.size() > 1 + FoldersBesideWorkspace(request)) add(guest::kGitDir, access);
  }
  for (const Mount& mount : policy.mounts) add(mount.target, mount.writable ? kCopyOnWrite : kReadOnly);
  for (const Cache& cache : policy.caches) add(cache.target, kInPlace);
  if (policy.KeepsHome()) add(guest::kHome, kInPlace);
  if (policy.root) add(guest::kSavedSystem, kInPlace);
  if (policy.root && request.has_system_base) add(guest::kSystemBase, kReadOnly);
  return shares;
}

ShareMounts::ShareMounts(Sandbox& sandbox, const Stage& stage, const Scratch& scratch, const Sharer& sharer,
                         const std::vector<OpenedShare>& shares)
    : stage_(&stage),
      agent_(sharer.ids.agent),
      state_{.started_ns = std::chrono::system_clock::now().time_since_epoch().count()} {
  using enum OpenedShare::Access;
  for (const auto& [share, opened, target, access] : shares) {
    Fd mount;
    if (access == kCopyOnWrite) {
      mount = overlays_.emplace_back(stage, scratch, sharer, share->tree, opened, overlays_.size())
                  .MountForWriting(agent_);
      state_.trees.push_back(share->tree);
    } else {
      mount = MountForRun(sharer, *opened.folder, share->tree.path,
                          access == kInPlace ? Writes::kAllowed : Writes::kRefused);
    }
    // Such a file system may know a file by other spellings, and may drop a mount on it at any time.
    if (access == kReadOnly && !share->covers.empty() && IsOnRemoteFileSystem(*opened.folder)) {
      Fail(Code::kUnshareableFolder,
           "{} is on a network or FUSE file system, where {} cannot be kept hidden; mount it with :rw, which "
           "copies it",
           share->tree.path, share->covers.front().path);
    }
    const bool is_runs_own = access == kCopyOnWrite || target == guest::kHome ||
                             target == guest::kSavedSystem || target == guest::kSystemBase;
    const SharedFolder shared = sandbox.Share(*mount, std::to_string(placements_.size()),
                                              is_runs_own ? Sharing::kExclusive : Sharing::kShared);
    placements_.push_back({shared.in_guest, target});
    if (target == guest::kHome) kept_home_ = shared.on_host;
    if (access == kInPlace) in_place_.push_back(shared.on_host);
    for (const Cover& cover : share->covers) Apply(cover, *Open(shared.on_host, O_PATH));
  }
  std::ranges::sort(placements_, {}, &Placement::target);
}

void ShareMounts::Apply(const Cover& cover, int top) {
  if (++covers_ > kMaxCovers)
    Fail("more than {} are to be hidden or guarded; hide their folders instead", Count(kMaxCovers, "file"));
  const Fd target = OpenBeneath(top, cover.path, O_PATH);
  if (!target && (errno == ENOENT || errno == EACCES)) return;  // Then the agent cannot get at it either.
  const mode_t type = StatusOf(Check(*target, "cover {}", cover.path)).st_mode & S_IFMT;
  if (type != S_IFREG && type != S_IFDIR) return;

  Fd source = Duplicate(*target);
  if (cover.kind == Cover::Kind::kHidden || cover.kind == Cover::Kind::kReplaced) {
    const fs::path stand_in = *stage_ / fmt::format("stand-in-{}", covers_);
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
