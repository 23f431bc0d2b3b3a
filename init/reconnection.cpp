#include "init/reconnection.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <set>

#include "common/base/error.h"
#include "common/sys/unix_socket.h"

namespace cordon::init {
namespace {

// An agent that uses it can only cut its own run off.
constexpr std::string_view kReconnectionSocket = "cordon-init";

}  // namespace

Fd ListenForChannel() { return ListenAbstract(kReconnectionSocket); }

Fd AwaitChannel(int listener, const std::function<void()>& close_old) {
  while (Accept(listener)) {
  }
  close_old();
  std::vector<Fd> brought;
  while (brought.empty()) {
    AwaitReadable(listener);
    std::array<char, 1> byte{};
    if (const Fd bringer = Accept(listener); bringer && AwaitReadable(*bringer))
      ReceiveWithFds(*bringer, byte, brought);
  }
  return std::move(brought.front());
}

void BringChannel(int channel) {
  const Fd init = ConnectAbstract(kReconnectionSocket);
  std::array<char, 1> byte{};
  Check(SendWithFds(Check(*init, "reach the init"), byte, std::array{channel}), "reach the init");
}

void KeepRestoredSandbox() {
  std::signal(SIGCHLD, SIG_IGN);
  sigset_t raised;
  sigemptyset(&raised);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH}) sigaddset(&raised, signal);
  sigprocmask(SIG_BLOCK, &raised, nullptr);
  while (true) {
    const auto signal = static_cast<char>(sigwaitinfo(&raised, nullptr));
    if (signal > 0) WriteAll(STDOUT_FILENO, {&signal, 1}, "a signal");
  }
}

void ListMappedFiles(int list) {
  std::set<std::string> paths;
  for (const FolderEntry& process : ListFolder(*Open("/proc", O_PATH))) {
    if (std::isdigit(process.name.front()) == 0) continue;
    std::ifstream maps(fs::path("/proc") / process.name / "maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.contains('/')) paths.insert(line.substr(line.find('/')));
    }
  }
  std::string text;
  for (const std::string& path : paths) text += path + "\n";
  WriteAll(list, text, "the list of mapped files");
}

}  // namespace cordon::init
