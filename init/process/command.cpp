#include "init/process/command.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/sys/files.h"
#include "common/sys/process.h"
#include "init/process/account.h"

namespace cordon::init {
namespace {

// Cordon's own files are for every user inside. An agent's may be a login, which it wants to be private.
mode_t ModeFor(std::string_view name, std::string_view content) {
  if (content.starts_with("#!")) return 0755;
  return name.starts_with(".cordon/") ? 0644 : 0600;
}

// A kept home has last time's, or whatever the agent put in their place. A mount of the user's stays.
void PlaceInHome(const std::string& name, const std::function<void(const fs::path&)>& make) {
  const fs::path path = fs::path(guest::kHome) / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) fs::remove(path, error);
  if (!error && access(path.parent_path().c_str(), W_OK) == 0) make(path);
}

bool HasEnded(int pipe) {
  pollfd state{pipe, POLLIN, 0};
  return poll(&state, 1, 0) == 1 && state.revents == POLLHUP;
}

// Looks as a shell does. Where nothing is found, it gives a path that says why.
std::string FindCommand(const StartCommand& command) {
  const std::string& name = command.argv.front();
  if (name.contains('/') || !command.env.contains("PATH")) return name;
  std::string found;
  for (const fs::path folder : Split(command.env.at("PATH"), ':')) {
    const fs::path path = command.folder / folder / name;
    if (access(path.c_str(), X_OK) == 0 && !fs::is_directory(path)) return path;
    if (errno == EACCES) found = path;
  }
  return found;
}

// A .sif keeps its variables as scripts. Those that the command was given win, apart from the PATH.
StartCommand WithApptainersVariables(StartCommand command) {
  constexpr const char* kScript = R"sh(cordon_given=$(unset PATH; export -p)
for cordon_script in /.singularity.d/env/*.sh; do [ ! -f "$cordon_script" ] || . "$cordon_script"; done </dev/null >&2
eval "$cordon_given"
PATH=$HOME/.local/bin:$PATH
exec "$@")sh";
  command.argv.insert(command.argv.begin(), {"/bin/sh", "-c", kScript, "cordon"});
  return command;
}

}  // namespace

std::map<std::string, std::string> OwnVariables() {
  std::map<std::string, std::string> variables;
  for (char** variable = environ; *variable; ++variable) {
    const std::string_view text = *variable;
    variables.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return variables;
}

// With vfork, as copying an address space is most of what gVisor takes to start a program.
pid_t Execute(StartCommand command, const std::vector<Fd>& pipes, bool takes_terminal) {
  if (command.env.contains(guest::kApptainerVariable)) command = WithApptainersVariables(std::move(command));
  const std::string path = FindCommand(command);
  const auto account = command.user.empty() ? std::nullopt : std::optional(Account::Find(command.user));
  if (account && getuid() != 0 && account->uid != getuid())
    Fail("--user needs a run that was started with --root");
  auto env = command.env;
  if (account) env.merge(account->Variables());
  std::vector<std::string> variables;
  variables.reserve(env.size());
  for (const auto& [name, value] : env) variables.push_back(fmt::format("{}={}", name, value));
  std::vector<std::string> as_script = command.argv;
  as_script.front() = path;
  as_script.insert(as_script.begin(), "/bin/sh");
  const auto argv = Pointers(command.argv);
  const auto script = Pointers(as_script);
  const auto envp = Pointers(variables);
  std::array<int, 3> streams{};
  std::ranges::transform(command.streams, streams.begin(),
                         [&](int pipe) { return pipe == StartCommand::kTerminal ? -1 : *pipes.at(pipe); });
  const std::string lost = fmt::format("cordon: {}: no such folder\n", Printable(command.folder));
  const std::string name = fmt::format("cordon: {}: ", Printable(argv[0]));
  sigset_t none;
  sigemptyset(&none);

  // NOLINTBEGIN(*vfork, bugprone-unsafe-functions): the child only makes system calls.
  const pid_t pid = vfork();
  if (pid != 0) return Check(pid, "fork");
  if (std::ranges::count(streams, -1) == 0) {
    setsid();  // The init's terminal is none of its business.
  } else {
    setpgid(0, 0);
    tcsetpgrp(STDIN_FILENO, getpid());
  }
  for (int stream = 0; stream < 3; ++stream) {
    if (streams[stream] >= 0) dup2(streams[stream], stream);
  }
  if (takes_terminal) ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  const auto complain = [](std::string_view text) {
    std::ignore = write(STDERR_FILENO, text.data(), text.size());
  };
  if (chdir(command.folder.c_str()) < 0) {
    complain(lost);
    _exit(126);
  }
  if (account && !account->Become()) {
    complain("cordon: cannot become that user\n");
    _exit(126);
  }
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execve(path.c_str(), argv.data(), envp.data());
  if (errno == ENOEXEC) execve(script[0], script.data(), envp.data());
  const int cause = errno;
  complain(name);
  complain(cause == ENOENT ? "command not found in the sandbox, which has the host's /usr or the image, and "
                             "what --workspace and --mount add"
                           : strerrordesc_np(cause));
  complain("\n");
  _exit(cause == ENOENT ? 127 : 126);
  // NOLINTEND(*vfork, bugprone-unsafe-functions)
}

void WriteHomeFiles(const std::map<std::string, std::string>& files) {
  for (const auto& file : files) {
    PlaceInHome(file.first, [&](const fs::path& path) {
      WriteFile(path, file.second, ModeFor(file.first, file.second));
    });
  }
}

Command::Command(const StartCommand& start, std::vector<Fd> pipes, bool relays_output) {
  if (start.argv.empty()) Fail("there is no command");
  WriteHomeFiles(start.home_files);
  for (const auto& link : start.home_links)
    PlaceInHome(link.first, [&](const fs::path& path) { fs::create_symlink(link.second, path); });

  for (int index = 0; std::cmp_less(index, pipes.size()); ++index) {
    const auto stream = static_cast<int>(std::ranges::find(start.streams, index) - start.streams.begin());
    // A pipe of the sandbox's own can be saved with it, so one stands in for an input that is empty.
    if (!relays_output || (stream == STDIN_FILENO && !HasEnded(*pipes[index]))) continue;
    Pipe own = MakePipe();
    if (stream == STDIN_FILENO) {
      pipes[index] = std::move(own.read);
    } else {
      relays_.emplace_back(stream, std::move(own.read), std::exchange(pipes[index], std::move(own.write)));
    }
  }
  pid_ = Execute(start, pipes, false);
}

void Command::Redirect(const std::function<Fd(int stream)>& pipe_for) {
  for (OutputRelay& relay : relays_) relay.Redirect(pipe_for(relay.stream()));
}

void Command::Signal(const SignalCommand& signal) const {
  if (!status_) kill(signal.whole_group ? -pid_ : pid_, signal.signal);
}

void Command::NoteExit(int status) {
  status_ = status;
  for (OutputRelay& relay : relays_) relay.WindDown();
}

std::optional<int> Command::FinalStatus() const {
  return std::ranges::all_of(relays_, &OutputRelay::IsDone) ? status_ : std::nullopt;
}

}  // namespace cordon::init
