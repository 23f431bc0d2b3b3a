#include "launcher/monitor/submission.h"

#include <algorithm>
#include <span>

#include "common/sys/checksum.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kLargestInit = 16 * kMiB;

}  // namespace

Submission::Submission(ClientConnection& connection, RunRequest checked, std::vector<Fd> fds)
    : client(connection), caller(Caller::Of(connection.fd())), request(std::move(checked)) {
  FdQueue queue(std::move(fds));
  supervisor_channel = queue.Take();
  secrets_channel = queue.Take();
  mount_namespace = queue.Take();
  shares = OpenShares(request, queue);
  image = queue.Take(!request.policy.image.empty());
  while (request.has_earlier_changes && restored.size() < 2) {
    if (!S_ISREG(StatusOf(*restored.emplace_back(queue.Take())).st_mode))
      Fail(Code::kProtocolError, "the changes to restore are not in files");
  }
  if (!request.memory) return;
  if (const Subnet seen = request.memory->network.subnet;
      seen.first == 0 || !seen.Range().Contains(seen.first))
    Fail(Code::kDamaged, "the saved sandbox's subnet is not a /24");
  saved_memory = queue.Take();
  saved_init = queue.Take();
  if (!S_ISREG(StatusOf(*saved_init).st_mode)) Fail(Code::kProtocolError, "the saved init is not a file");
  while (saved_archives.size() < request.memory->folders.size()) saved_archives.push_back(queue.Take());
}

bool Submission::AllowsSetgid() const {
  return !request.policy.workspace.path.empty() &&
         (StatusOf(*shares.front().opened.folder).st_mode & S_ISGID) != 0;
}

Blueprint Submission::MakeBlueprint() const {
  const Policy& policy = request.policy;
  const Limits& all = policy.limits;
  Blueprint blueprint{{{all.memory, all.cpus, all.pids, all.descriptors, all.disk},
                       policy.runtime,
                       policy.alarms,
                       AllowsSetgid(),
                       !policy.image.empty(),
                       policy.root}};
  if (saved_init) {
    const Extent program{*saved_init, 0, static_cast<uint64_t>(StatusOf(*saved_init).st_size)};
    if (program.size > kLargestInit) Fail(Code::kDamaged, "the saved init is too large");
    blueprint.spec.saved_init = program;
    blueprint.spec.init_checksum = Checksum(TextOf(program));
  }
  if (!image) return blueprint;
  const struct stat status = StatusOf(*image);
  blueprint.image = {request.policy.image, status.st_dev, status.st_ino, caller, NeededMountPoints()};
  blueprint.descriptors.push_back(
      Open(PathOf(*image), O_PATH));  // Closing this kind never waits for a file system.
  blueprint.descriptors.push_back(Duplicate(*mount_namespace));
  return blueprint;
}

MountPoints Submission::NeededMountPoints() const {
  MountPoints points{.workspace = GuestWorkspace(request.policy)};
  for (const OpenedShare& share : std::span(shares).last(FoldersBesideWorkspace(request)))
    points.shares.push_back({share.target, S_ISDIR(StatusOf(*share.opened.folder).st_mode)});
  return points;
}

std::vector<int> Submission::Descriptors() const {
  std::vector<int> fds = {*supervisor_channel, *secrets_channel, *mount_namespace};
  for (const OpenedShare& share : shares) {
    fds.push_back(*share.opened.folder);
    std::ranges::copy(Borrow(share.opened.layers), std::back_inserter(fds));
  }
  fds.push_back(*image);
  std::ranges::copy(Borrow(restored), std::back_inserter(fds));
  fds.insert(fds.end(), {*saved_memory, *saved_init});
  std::ranges::copy(Borrow(saved_archives), std::back_inserter(fds));
  std::erase(fds, -1);
  return fds;
}

}  // namespace cordon::launcher
