#include "launcher/supervisor/exec_sessions.h"

#include <algorithm>

namespace cordon::launcher {
namespace {

constexpr size_t kMaxSessions = 256;

}  // namespace

void ExecSessions::Attempt(Position session, const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    session->client.Post(Failure::Of(error));
    sessions_.erase(session);
  }
}

void ExecSessions::Add(const ExecRequest& request, Fd client, const std::map<std::string, std::string>& env) {
  run_->recorder.Write("visit",
                       {{"program", request.program.substr(0, 1024)}, {"terminal", request.terminal}});
  const auto session =
      sessions_.insert(sessions_.end(), {{std::move(client), "cordon exec"}, {env, run_->policy().output}});
  Attempt(session, [&] {
    run_->RequireTimeLeft();
    if (sessions_.size() > kMaxSessions)
      Fail("{} commands are already running in it with `cordon exec`", kMaxSessions);
    if (request.terminal) {
      run_->monitor.Post(OpenConsole{});
      session->awaits_monitor = true;
      return;
    }
    const auto [clients, inits] = MakeSocketPair();
    run_->sandbox.init().Post(AddJob{}, {*inits});
    session->client.Post(session->ready, {*clients});
  });
}

void ExecSessions::TakeConsole(const ConsoleOpened& answer, std::vector<Fd> fds) {
  const auto session = std::ranges::find_if(sessions_, &Session::awaits_monitor);
  if (session == sessions_.end()) run_->monitor.FailAsUnexpected();
  session->awaits_monitor = false;
  Attempt(session, [&] {
    if (answer.failure) answer.failure->Throw();
    const bool has_terminal = fds.size() > 2;
    FdQueue queue(std::move(fds));
    session->console = {
        {queue.Take(), "the sandbox", kMaxFromSandbox}, queue.Take(), queue.Take(has_terminal)};
    session->console->init.Post(run_->sandbox.settings().handshake);
    session->deadline = After(kReplyLimit);
  });
}

void ExecSessions::ReadConsole(Session& session) {
  Console& console = *session.console;
  auto answer = console.init.TryReceive();
  if (!answer && !console.init.closed()) return;
  console.init.Unwrap<Ok>(std::move(answer));
  if (!console.terminal) console.terminal = ReceiveTerminal(*console.listener);
  session.client.Post(session.ready, {console.init.fd(), *console.terminal});
  session.console.reset();
}

void ExecSessions::Watch(Poller& poller) {
  for (auto session = sessions_.begin(); session != sessions_.end(); ++session) {
    if (session->awaits_monitor) continue;
    if (session->console) {
      poller.OnReadable(session->console->init.fd(),
                        [this, session] { Attempt(session, [&] { ReadConsole(*session); }); });
      poller.At(session->deadline,
                [this, session] { Attempt(session, [&] { session->console->init.FailAsLate(); }); });
    }
    if (session->client.unsent() > 0) {
      poller.OnWritable(session->client.fd(),
                        [this, session] { Attempt(session, [&] { session->client.Flush(); }); });
    }
    poller.OnReadable(session->client.fd(), [this, session] {
      sessions_.erase(session);
      run_->parking.Wake();
    });
  }
}

}  // namespace cordon::launcher
