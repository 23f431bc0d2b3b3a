#include "launcher/monitor/submission.h"

namespace cordon::launcher {

Submission::Submission(ClientConnection& connection, RunRequest checked, std::vector<Fd> fds)
    : client(connection), caller(Caller::Of(connection.fd())), request(std::move(checked)) {
  FdQueue queue(std::move(fds));
  supervisor_channel = queue.Take();
  secrets_channel = queue.Take();
  mount_namespace = queue.Take();
  while (mounts.size() < request.policy.mounts.size()) mounts.push_back(queue.Take());
  workspace = queue.Take(!request.policy.workspace.path.empty());
  git_dir = queue.Take(workspace && !request.git_dir.empty());
  image = queue.Take(!request.policy.image.empty());
}

SandboxSpec Submission::Spec() const {
  const Policy& policy = request.policy;
  const bool is_setgid = workspace && (StatusOf(*workspace).st_mode & S_ISGID) != 0;
  return {policy.limits, policy.runtime, policy.alarms, is_setgid, !policy.image.empty()};
}

std::vector<int> Submission::Descriptors() const {
  std::vector<int> fds = Borrow(mounts);
  fds.insert(fds.begin(), {*supervisor_channel, *secrets_channel, *mount_namespace});
  fds.insert(fds.end(), {*workspace, *git_dir, *image});
  std::erase(fds, -1);
  return fds;
}

}  // namespace cordon::launcher
