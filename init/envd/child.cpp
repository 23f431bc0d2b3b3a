#include "init/envd/child.h"

#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/base/codec.h"
#include "common/base/text.h"
#include "init/process/command.h"

namespace cordon::envd {
namespace {

// After its exit, so that an orphan which goes on writing cannot hold back the end.
constexpr int kLastReads = 32;

json::value ProcessEvent(const char* kind, json::object fields) {
  json::object event;
  event[kind] = std::move(fields);
  return {{"event", std::move(event)}};
}

StartCommand CommandOf(const json::value& config, const Requester& requester) {
  StartCommand start{.argv = {std::string(TextOf(Field(config, "cmd")))},
                     .streams = {0, 1, 2},
                     .folder = requester.Resolve(TextOf(Field(config, "cwd"))),
                     .user = requester.account.name};
  if (!fs::is_directory(start.folder)) Fail("cwd '{}' does not exist", start.folder);
  for (const json::value& word : ItemsOf(Field(config, "args"))) start.argv.emplace_back(TextOf(word));
  if (const json::value& given = Field(config, "envs"); given.is_object()) DecodeInto(start.env, given, {});
  start.env.merge(Defaults::Current().variables);
  start.env.merge(requester.account.Variables());
  start.env.merge(init::OwnVariables());
  return start;
}

// So that its orphans can go on writing.
void DiscardInBackground(Fd pipe) {
  std::thread([pipe = std::move(pipe)] {
    std::array<char, 4096> lost{};
    while (AwaitReadable(*pipe) && read(*pipe, lost.data(), lost.size()) > 0) {
    }
  }).detach();
}

}  // namespace

Child::Child(const json::value& request, const Requester& requester) {
  const json::value& config = Field(request, "process");
  const json::value& pty = Field(request, "pty");
  const StartCommand start = CommandOf(config, requester);
  const uid_t owner = requester.account.uid;
  std::vector<Fd> ends =
      pty.is_object() ? OpenTerminal(pty, owner) : OpenPipes(Field(request, "stdin") != false, owner);
  for (const Output& output : outputs_) Check(fcntl(*output.fd, F_SETFL, O_NONBLOCK), "unblock a pipe");
  pid_ = init::Execute(start, ends, pty.is_object());
  info_ = {{"config", config}, {"pid", pid_}};
  if (const json::value& tag = Field(request, "tag"); tag.is_string()) info_["tag"] = tag;
}

std::vector<Fd> Child::OpenTerminal(const json::value& pty, uid_t owner) {
  terminal_ = Open("/dev/ptmx", O_RDWR | O_NOCTTY);
  std::array<char, 64> name{};
  Check(unlockpt(*terminal_) | -ptsname_r(*terminal_, name.data(), name.size()), "make a terminal");
  Resize(pty);
  outputs_.push_back({Duplicate(*terminal_), "pty"});
  std::vector<Fd> ends;
  ends.push_back(Open(name.data(), O_RDWR | O_NOCTTY));
  std::ignore = fchown(*ends.front(), owner, -1);
  while (ends.size() < 3) ends.push_back(Duplicate(*ends.front()));
  return ends;
}

std::vector<Fd> Child::OpenPipes(bool has_stdin, uid_t owner) {
  std::vector<Fd> ends;
  Pipe input = MakePipe();
  if (has_stdin) stdin_ = std::move(input.write);
  ends.push_back(std::move(input.read));
  for (const char* name : {"stdout", "stderr"}) {
    Pipe output = MakePipe();
    outputs_.push_back({std::move(output.read), name});
    ends.push_back(std::move(output.write));
  }
  for (const Fd& end : ends) std::ignore = fchown(*end, owner, -1);  // Or it could not open /dev/stdout.
  return ends;
}

void Child::Broadcast(const char* kind, json::object event) {
  const json::value message = ProcessEvent(kind, std::move(event));
  const std::scoped_lock lock(audience_mutex_);
  if (audience_.remove_if([&](Call* call) { return !call->SendMessage(message); }) > 0)
    dismissed_.notify_all();
}

bool Child::PassOutput(Output& output) {
  std::array<char, 48 * kKiB> buffer;
  const ssize_t size = output.fd ? read(*output.fd, buffer.data(), buffer.size()) : 0;
  if (size == 0 || (size < 0 && errno != EAGAIN)) output.fd = {};
  if (size <= 0) return false;
  json::object data;
  data[output.name] = Base64({buffer.data(), static_cast<size_t>(size)});
  Broadcast("data", std::move(data));
  return true;
}

void Child::Lead(Call& call) {
  if (const std::scoped_lock lock(audience_mutex_); call.SendMessage(ProcessEvent("start", {{"pid", pid_}})))
    audience_.push_back(&call);
  Clock::time_point deadline = call.deadline();
  bool is_late = false;
  std::vector<pollfd> fds;
  do {
    fds = {{*exit_.read, POLLIN, 0}};
    for (const Output& output : outputs_) fds.push_back({*output.fd, POLLIN, 0});
    if (!Poll(fds, std::min(deadline, After(call.KeepAliveInterval())))) Broadcast("keepalive", {});
    if (Clock::now() >= deadline) {
      is_late = true;
      deadline = kNever;
      Signal(SIGKILL);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (fds[1 + i].revents != 0) PassOutput(outputs_[i]);
    }
  } while (fds.front().revents == 0);
  Finish(is_late);
}

void Child::Finish(bool is_late) {
  for (Output& output : outputs_) {
    for (int reads = 0; reads < kLastReads && PassOutput(output); ++reads) {
    }
    if (output.fd && !terminal_) DiscardInBackground(std::move(output.fd));
  }
  int status = 0;
  Check(read(*exit_.read, &status, sizeof status), "read the process's status");
  const bool has_exited = WIFEXITED(status);
  const std::string words =
      has_exited
          ? fmt::format("exit status {}", WEXITSTATUS(status))
          : fmt::format("signal: {}",
                        Lowercase(sigdescr_np(WTERMSIG(status)) ? sigdescr_np(WTERMSIG(status)) : "unknown"));
  const std::scoped_lock lock(audience_mutex_);
  end_ = {{"exitCode", has_exited ? WEXITSTATUS(status) : -1}, {"exited", has_exited}, {"status", words}};
  if (status != 0) end_["error"] = words;
  for (Call* call : std::exchange(audience_, {})) {
    if (is_late) {
      call->RespondWithError({"deadline_exceeded", "the command's time is up, and it was killed"});
    } else if (call->SendMessage(ProcessEvent("end", end_))) {
      call->EndStream();
    }
  }
  dismissed_.notify_all();
}

void Child::Follow(Call& call) {
  std::unique_lock lock(audience_mutex_);
  if (!end_.empty()) throw RpcError("not_found", "the process has ended");
  if (!call.SendMessage(ProcessEvent("start", {{"pid", pid_}}))) return;
  audience_.push_back(&call);
  const auto is_dismissed = [&] { return std::ranges::count(audience_, &call) == 0; };
  if (dismissed_.wait_until(lock, std::min(call.deadline(), After(std::chrono::days(365))), is_dismissed))
    return;
  audience_.remove(&call);
  throw RpcError("deadline_exceeded", "the connection's time is up");
}

void Child::NoteExit(int wait_status) { std::ignore = write(*exit_.write, &wait_status, sizeof wait_status); }

void Child::Write(const json::value& input) {
  const bool is_for_terminal = Field(input, "pty").is_string();
  const std::string bytes = FromBase64(TextOf(Field(input, is_for_terminal ? "pty" : "stdin")));
  const std::scoped_lock lock(input_mutex_);
  const int fd = is_for_terminal ? *terminal_ : *stdin_;
  if (fd < 0) {
    throw RpcError("failed_precondition", is_for_terminal
                                              ? "the process has no terminal"
                                              : "stdin not enabled or closed; start the command with stdin");
  }
  for (std::string_view rest = bytes; !rest.empty();
       AwaitWritable(fd, rest.empty() ? Clock::now() : kNever)) {
    const ssize_t size = write(fd, rest.data(), rest.size());
    if (size < 0 && errno != EAGAIN && errno != EINTR) Check(size, "write to the process");
    rest.remove_prefix(std::max<ssize_t>(size, 0));
  }
}

void Child::CloseStdin() {
  if (terminal_) throw RpcError("failed_precondition", "a terminal has no stdin to close; send it Ctrl-D");
  const std::scoped_lock lock(input_mutex_);
  stdin_ = {};
}

void Child::Resize(const json::value& pty) const {
  if (!terminal_) throw RpcError("failed_precondition", "the process has no terminal");
  const auto count = [&](const char* name, uint64_t usual) {
    return static_cast<uint16_t>(CountOf(Field(Field(pty, "size"), name)).value_or(usual));
  };
  const winsize size{count("rows", 24), count("cols", 80)};
  Check(ioctl(*terminal_, TIOCSWINSZ, &size), "size the terminal");
}

void Child::Signal(int signal) const {
  // It has a group of its own, unless it is a shell that has made others.
  if (kill(-pid_, signal) < 0) kill(pid_, signal);
}

}  // namespace cordon::envd
