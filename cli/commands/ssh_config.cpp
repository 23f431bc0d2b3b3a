#include "cli/commands/commands.h"
#include "cli/commands/exec.h"
#include "cli/tty/output.h"
#include "client/host/tools.h"
#include "common/base/text.h"
#include "common/policy/guest.h"

namespace cordon::cli {
namespace {

constexpr std::string_view kDomain = ".cordon";

// Serves one connection on its stdin, as the agent. sshd clears the environment, so a session reads it back.
constexpr const char* kServer = R"(set -e
sshd=$(PATH=$PATH:/usr/sbin command -v sshd) || { echo "cordon: the sandbox has no sshd; install openssh-server on the host, or in the image" >&2; exit 127; }
[ $(id -u) != 0 ] || mkdir -p /run/sshd
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
ssh-keygen -q -t ed25519 -N '' -f "$folder/key"
printf '%s\n' "$1" > "$folder/users"
export -p > "$folder/session"
echo 'cd /work; [ -n "$SSH_ORIGINAL_COMMAND" ] || exec "$SHELL"; exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"' >> "$folder/session"
for sftp in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh; do [ ! -x $sftp/sftp-server ] || break; done
"$sshd" -i -e -f /dev/null -h "$folder/key" -o LogLevel=FATAL -o StrictModes=no -o AuthorizedKeysFile="$folder/users" \
  -o PasswordAuthentication=no -o ForceCommand="sh $folder/session" -o Subsystem="sftp $sftp/sftp-server"
)";

std::string RunOf(const std::string& host) {
  return host.substr(0, host.ends_with(kDomain) ? host.size() - kDomain.size() : host.size());
}

fs::path OwnKey() {
  const fs::path folder = OwnEnvironment().ConfigFolder();
  if (folder.empty()) Fail("there is nowhere to keep a key; set HOME");
  fs::path key = folder / "ssh/key";
  if (fs::exists(key)) return key;
  MakeFolder(key.parent_path(), 0700);
  client::RunAsCaller(OwnEnvironment(), "ssh-keygen",
                      {"-q", "-t", "ed25519", "-N", "", "-C", "cordon", "-f", key},
                      {.purpose = "make a key"});
  return key;
}

}  // namespace

int SshConfigCommand(Arguments& arguments) {
  std::string host;
  arguments.Option("--proxy", host, "HOST", "Be the ProxyCommand for this host");
  std::string asked;
  arguments.Option("--has-root", asked, "HOST", "Exit with 0 if this host is a run with --root");
  arguments.Examples({"cordon ssh-config > ~/.ssh/cordon  # Then put Include cordon first in ~/.ssh/config.",
                      "ssh last.cordon", "code --remote ssh-remote+NAME.cordon /work"});
  arguments.Parse();
  if (!asked.empty()) {
    return ExecInRun(
        {.run = RunOf(asked), .command = {"sh", "-c", "test $(id -u) = 0"}, .recorded_as = "sshd"});
  }
  const fs::path key = OwnKey();
  if (!host.empty()) {
    return ExecInRun(
        {.run = RunOf(host),
         .command = {"sh", "-c", kServer, "sh", std::string(Trim(ReadFile(key.native() + ".pub")))},
         .recorded_as = "sshd"});
  }
  // No network lies between, so there is no host to verify. Whatever answers is the agent's, and gets nothing
  // of yours.
  Print(
      fmt::format("Match originalhost *{0} exec \"{2} ssh-config --has-root %n 2>/dev/null\"\n  User root\n"
                  "Host *{0}\n  User {1}\n  ProxyCommand {2} ssh-config --proxy %n\n  IdentityFile \"{3}\"\n"
                  "  IdentitiesOnly yes\n  IdentityAgent none\n  PreferredAuthentications publickey\n  "
                  "ForwardAgent no\n  ForwardX11 no\n"
                  "  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n  LogLevel ERROR\n",
                  kDomain, guest::kUser, ShellWords({fs::read_symlink("/proc/self/exe")}), key.native()));
  return 0;
}

}  // namespace cordon::cli
