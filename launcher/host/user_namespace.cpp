#include "launcher/host/user_namespace.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/sys/files.h"
#include "common/sys/privileges.h"
#include "common/sys/process.h"

namespace cordon::launcher {
namespace {

// The kernel numbers namespaces from here up, lowest free first.
constexpr ino_t kFirstNamespaceInode = 0xF000'0000;
// Release 0.1 used the uids below this, and its runs may still be live.
constexpr uid_t kFirstUid = RunIds::kLowest + 0x100'0000;

void MapIdsOf(const fs::path& process, const std::string& uids, const std::string& gids) {
  WriteSetting(process / "uid_map", uids);
  WriteSetting(process / "gid_map", gids);
}

// A process that only keeps new namespaces alive until they have been opened.
class NamespaceHolder {
 public:
  explicit NamespaceHolder(int namespaces)
      : process_(Process::Fork(namespaces,
                               [this] {
                                 lifeline_.write = {};
                                 AwaitReadable(*lifeline_.read);
                               })),
        proc_(fmt::format("/proc/{}", process_.pid())) {}

  Fd Namespace(const char* kind) const { return Open(proc_ / "ns" / kind, O_RDONLY); }

  void Map(const std::string& uids, const std::string& gids) const { MapIdsOf(proc_, uids, gids); }

 private:
  Pipe lifeline_ = MakePipe();
  Process process_;
  fs::path proc_;
};

}  // namespace

std::string IdMapping(uid_t inside, uid_t outside) { return fmt::format("{} {} 1\n", inside, outside); }

// This is on the way of every start with a folder. A child that shares our memory and exits at once is much
// quicker than a fork, and until it is reaped it still has its user namespace.
Fd MakeUserNamespace(const std::string& uids, const std::string& gids) {
  alignas(16) std::array<char, 4096> stack{};
  const pid_t child = Check(clone([](void* /*unused*/) { return 0; }, stack.data() + stack.size(),
                                  CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, nullptr),
                            "make a user namespace");
  const OnExit reap([&] { waitpid(child, nullptr, 0); });
  const fs::path proc = fmt::format("/proc/{}", child);
  MapIdsOf(proc, uids, gids);
  return Open(proc / "ns/user", O_RDONLY);
}

void EnterAsRoot(int user_namespace) {
  Check(setns(user_namespace, CLONE_NEWUSER), "enter a user namespace");
  Check(setresgid(0, 0, 0), "take the namespace's gid");
  Check(setresuid(0, 0, 0), "take the namespace's uid");
}

RunIdentity RunIdentity::Create() {
  const NamespaceHolder holder(CLONE_NEWUSER | CLONE_NEWNET);
  Fd user = holder.Namespace("user");
  const ino_t index = StatusOf(*user).st_ino - kFirstNamespaceInode;
  if (index >= (RunIds::kHighest - kFirstUid) / RunIds::kCount) {
    Fail(Code::kUnsupportedHost,
         "this kernel's namespace numbers are out of the range that runs' uids follow from");
  }

  const RunIds ids(kFirstUid + (static_cast<uid_t>(index) * RunIds::kCount));
  std::string map = IdMapping(0, ids.runtime);
  for (const uid_t id : {ids.sentry, ids.agent, ids.shared_group}) map += IdMapping(id, id);
  holder.Map(map, map);
  return {std::move(user), holder.Namespace("net"), ids};
}

Fd RunIdentity::Socket(int family, int type, int protocol) const {
  const Fd host = Open("/proc/self/ns/net", O_RDONLY);
  Check(setns(*network_namespace, CLONE_NEWNET), "enter the run's network namespace");
  const OnExit go_back([&] {
    if (setns(*host, CLONE_NEWNET) < 0) std::abort();
  });
  return Fd(Check(socket(family, type | SOCK_CLOEXEC, protocol), "make a socket in the run's network"));
}

}  // namespace cordon::launcher
