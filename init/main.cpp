// PID 1 of a sandbox. It starts commands, passes signals to them, reaps orphans and reports their exits.
// With arguments, it is the inner half of `cordon cp` or of a snapshot, git's ssh, sudo, E2B's envd, or a
// command that only waits.
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/protocol/replies.h"
#include "common/stored/folder_archive.h"
#include "common/sys/tree_stream.h"
#include "init/envd/envd.h"
#include "init/git_ssh.h"
#include "init/reconnection.h"
#include "init/server.h"
#include "init/sudo.h"

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  try {
    if (cordon::fs::path(argv[0]).filename() == "sudo") return cordon::init::RunAsSudo(words);
    if (words.empty()) {
      cordon::init::Serve(cordon::Fd(cordon::guest::kChannelFd));
    } else if (words[0] == "send") {
      cordon::SendTree(words.at(1), STDOUT_FILENO);
    } else if (words[0] == "receive") {
      cordon::ReceiveTree(STDIN_FILENO, words.at(1), words.at(2));
    } else if (words[0] == "archive") {
      cordon::WriteArchive(
          words.at(1), [](std::string_view bytes) { cordon::WriteAll(STDOUT_FILENO, bytes, "the archive"); });
    } else if (words[0] == "sudo") {
      return cordon::init::RunAsSudo({words.begin() + 1, words.end()});
    } else if (words[0] == "ssh") {
      return cordon::init::RunAsGitsSsh(words.at(1), {words.begin() + 2, words.end()});
    } else if (words[0] == "reconnect") {
      cordon::init::BringChannel(cordon::guest::kChannelFd);
    } else if (words[0] == "envd") {
      cordon::envd::Serve();
    } else if (words[0] == "keep") {
      cordon::init::KeepRestoredSandbox();
    } else {
      cordon::AwaitReadable(-1);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", cordon::Printable(error.what()).c_str());
    // The client then knows that its own half of a copy failed first.
    return cordon::Failure::Of(error).code == cordon::Code::kPeerGone ? 2 : 1;
  }
}
