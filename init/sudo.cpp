#include "init/sudo.h"

#include <unistd.h>

#include <cstring>
#include <span>

#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/protocol/command.h"
#include "common/sys/process.h"
#include "common/sys/unix_socket.h"
#include "init/process/account.h"
#include "init/process/command.h"

namespace cordon::init {
namespace {

constexpr const char* kProgram = "/usr/local/bin/sudo";
constexpr const char* kSocket = "/run/cordon/sudo";

struct Request {
  std::string user = "root";
  bool uses_shell = false;
  bool is_login = false;
  bool keeps_home = false;
  bool only_checks = false;
  std::vector<std::string> command;
};

// `rest` is what follows the letters, from which -u may take its value.
void TakeLetters(std::string_view letters, std::span<const std::string>& rest, Request& request) {
  for (; !letters.empty(); letters.remove_prefix(1)) {
    const char letter = letters.front();
    if (letter == 'u') {
      request.user = letters.substr(1);
      if (request.user.empty() && !rest.empty()) request.user = std::exchange(rest, rest.subspan(1)).front();
      return;
    }
    if (!std::string_view("AEHKSiknsv").contains(letter))
      Fail("sudo: -{} is not supported here; -u USER, -i, -s, -E, -H and -n are", letter);
    request.is_login = request.is_login || letter == 'i';
    request.uses_shell = request.uses_shell || letter == 'i' || letter == 's';
    request.keeps_home = request.keeps_home || letter == 'E';
    request.only_checks = request.only_checks || letter == 'v' || letter == 'k' || letter == 'K';
  }
}

Request Parse(std::span<const std::string> rest) {
  static const std::map<std::string, std::string> kLongFlags = {
      {"--login", "i"}, {"--non-interactive", "n"}, {"--preserve-env", "E"}, {"--set-home", "H"},
      {"--shell", "s"}, {"--stdin", "S"},           {"--user", "u"},         {"--validate", "v"}};
  Request request;
  while (!rest.empty() && rest.front().starts_with('-')) {
    const std::string flag = std::exchange(rest, rest.subspan(1)).front();
    if (flag == "--") break;
    const std::string name = flag.substr(0, flag.find('='));
    if (flag.starts_with("--") && !kLongFlags.contains(name)) Fail("sudo: {} is not supported here", name);
    const std::string value = flag.starts_with("--user=") ? flag.substr(name.size() + 1) : "";
    TakeLetters(flag.starts_with("--") ? kLongFlags.at(name) + value : flag.substr(1), rest, request);
  }
  request.command.assign(rest.begin(), rest.end());
  return request;
}

// The environment is kept, as it holds the way to the gateway.
[[noreturn]] void ExecuteAs(Request request) {
  const Account account = Account::Find(request.user.substr(request.user.starts_with('#') ? 1 : 0));
  for (const auto& [name, value] : account.Variables()) {
    if (name != "HOME" || !request.keeps_home) setenv(name.c_str(), value.c_str(), 1);
  }
  std::vector<std::string>& command = request.command;
  for (; !command.empty() && command.front().contains('='); command.erase(command.begin()))
    putenv(strdup(command.front().c_str()));
  if (request.uses_shell) {
    const std::string script = ShellWords(command);
    command = {request.is_login ? account.shell : "/bin/sh"};
    if (request.is_login) command.emplace_back("-l");
    if (!script.empty()) command.insert(command.end(), {"-c", script});
  }
  if (command.empty()) Fail("sudo: give a command");
  if (!account.Become()) Check(-1, "become {}", account.name);
  if (request.is_login) std::ignore = chdir(account.home.c_str());
  execvp(command.front().c_str(), Pointers(command).data());
  Fail("sudo: {}: {}", command.front(), errno == ENOENT ? "command not found" : std::strerror(errno));
}

int RepeatAsRoot(const std::vector<std::string>& arguments) {
  StartCommand start{.argv = {guest::kInit, "sudo"}, .streams = {0, 1, 2}, .folder = fs::current_path()};
  start.argv.insert(start.argv.end(), arguments.begin(), arguments.end());
  start.env = OwnVariables();
  Fd socket = Connect(kSocket);
  if (!socket) Fail("sudo: the run was not started with --root");
  CommandChannel init(std::move(socket), "the sandbox's init");
  init.Send(start, {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  auto news = init.Receive(kNever);
  while (news && news->As<CommandSuspended>()) news = init.Receive(kNever);
  return init.Unwrap<CommandExited>(std::move(news)).status;
}

}  // namespace

Fd OfferSudo() {
  // The run may have put something else there.
  std::error_code taken;
  fs::create_directories(fs::path(kProgram).parent_path(), taken);
  fs::create_symlink(guest::kInit, kProgram, taken);
  Fd listener = Listen(kSocket);
  Check(chmod(kSocket, 0666), "open {} to every user", kSocket);
  return listener;
}

int RunAsSudo(const std::vector<std::string>& arguments) {
  Request request = Parse(arguments);
  if (request.only_checks && request.command.empty()) return 0;
  setenv("SUDO_UID", std::to_string(getuid()).c_str(), 0);
  setenv("SUDO_USER", Account::Find(std::to_string(getuid())).name.c_str(), 0);
  if (getuid() != 0) return RepeatAsRoot(arguments);
  ExecuteAs(std::move(request));
}

}  // namespace cordon::init
