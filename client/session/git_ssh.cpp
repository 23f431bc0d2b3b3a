#include "client/session/git_ssh.h"

#include <sys/mman.h>
#include <unistd.h>

#include "client/git/git.h"
#include "client/host/tools.h"
#include "common/base/text.h"
#include "common/host/requirements.h"
#include "common/policy/git_remote.h"

namespace cordon::client {
namespace {

// As git chooses it, but outside any repository: an agent could have written that one's configuration.
std::string SshCommandOf(const Environment& environment) {
  std::string command = environment.Get("GIT_SSH_COMMAND");
  if (command.empty() && host::FindProgram("git", environment.Get("PATH")))
    command = Git::In(environment, "/").ForQueries().AskLine({"config", "core.sshCommand"});
  if (command.empty() && !environment.Get("GIT_SSH").empty())
    command = ShellWords({environment.Get("GIT_SSH")});
  return command.empty() ? "exec ssh" : command;
}

// Forges parse this themselves, and expect git's own quoting. git-lfs uses none.
std::string RemoteCommand(GitService service, const std::string& path) {
  if (service == GitService::kLfsDownload || service == GitService::kLfsUpload) {
    return ShellWords(
        {"git-lfs-authenticate", path, service == GitService::kLfsUpload ? "upload" : "download"});
  }
  return fmt::format("git-{}-pack '{}'", service == GitService::kUploadPack ? "upload" : "receive",
                     Replaced(path, "'", R"('\'')"));
}

// It cannot grow, however much the server says.
Fd MakeErrorsFile() {
  Fd file(Check(memfd_create("ssh", MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a file for ssh's errors"));
  Check(ftruncate(*file, 64 * kKiB), "make a file for ssh's errors");
  Check(fcntl(*file, F_ADD_SEALS, F_SEAL_GROW), "make a file for ssh's errors");
  return file;
}

}  // namespace

SshProcess StartGitSsh(const Environment& environment, const GitPolicy& repository, GitService service,
                       bool version_2) {
  if (!UsesSsh(repository)) Fail(Code::kProtocolError, "the repository is not reached over SSH");
  const SshRemote remote = *SshRemote::Parse(repository.given_url);
  std::vector<std::string> words = {"-c", SshCommandOf(environment) + R"( "$@")", "ssh", "-T", "-a", "-x"};
  // No one is there to answer a prompt, and the server gets nothing of the caller's but the login.
  for (const char* option : {"BatchMode=yes", "ConnectTimeout=15", "ClearAllForwardings=yes",
                             "RemoteCommand=none", "SendEnv=GIT_PROTOCOL"})
    words.insert(words.end(), {"-o", option});
  if (!remote.port.empty()) words.insert(words.end(), {"-p", remote.port});
  words.push_back(remote.user.empty() ? remote.host : remote.user + "@" + remote.host);
  words.push_back(RemoteCommand(service, remote.path));

  Environment own = environment;
  own.variables["GIT_PROTOCOL"] = version_2 ? "version=2" : "";
  own.folder = "/";
  auto [ours, theirs] = MakeSocketPair();
  Fd errors = MakeErrorsFile();
  Tool tool = CallersTool(own, "/bin/sh", std::move(words), "run ssh");
  tool.descriptors = {*theirs, *theirs, *errors};
  tool.has_own_session = true;
  return {StartTool(tool), std::move(ours), std::move(errors)};
}

}  // namespace cordon::client
