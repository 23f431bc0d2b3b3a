#include "client/session/holder.h"

#include <unistd.h>

#include "client/host/launcher.h"
#include "client/runs/live_runs.h"
#include "client/runs/records.h"
#include "common/sys/unix_socket.h"

namespace cordon::client {
namespace {

struct WideningRequest {
  FlagValues flags;
};
CORDON_FORMAT(WideningRequest, ("holder.widen", 1, true), flags)

struct WideningDone {
  std::vector<std::string> variables;
};
CORDON_FORMAT(WideningDone, ("holder.widened", 1), variables)

struct PauseRequest {};
CORDON_FORMAT(PauseRequest, ("holder.pause", 1))

using ToHolder = std::variant<WideningRequest, SaveRequest, PauseRequest>;
using FromHolder = std::variant<Ok, Failure, WideningDone, SnapshotNote>;

// The holder runs the user's package managers, to ask for their settings.
constexpr std::chrono::minutes kWideningLimit{2};

std::string HolderAddress(const std::string& id) { return "cordon-holder-" + id; }

Task<> AnswerOwner(Run& run, Fd socket) {
  Channel<FromHolder, ToHolder> asker(std::move(socket), "the run's owner");
  try {
    auto incoming = co_await Receive(asker, After(kReplyLimit));
    if (!incoming) co_return;
    if (const auto* widening = incoming->As<WideningRequest>()) {
      WideningDone done;
      done.variables = co_await run.Widen(widening->flags);
      asker.Post(done);
    } else if (const auto* save = incoming->As<SaveRequest>()) {
      const SnapshotNote note = co_await run.Save(*save);
      asker.Post(note);
    } else {
      co_await run.Pause();
      asker.Post(Ok{});
    }
  } catch (const std::exception& error) {
    asker.Post(Failure::Of(error));
  }
  if (asker.unsent() > 0) co_await WhenReadableOrClosed(asker, After(kReplyLimit));
}

// Turns `run` into its id.
template <class Answer, class Request>
Task<Answer> AskHolder(const Instance& instance, std::string& run, Request request, Clock::duration limit) {
  const RunControl control = co_await ConnectToRun(instance, run);
  run = control.run.id;
  if (control.run.owner != geteuid()) Fail(Code::kPermissionDenied, "only its owner can ask that of a run");
  Fd socket = ConnectAbstract(HolderAddress(run));
  if (!socket || PeerCredentials(*socket).uid != geteuid()) {
    Fail(Code::kNotFound,
         "the cordon command that holds run {} is not in this network, or is of an older release", run);
  }
  Channel<ToHolder, FromHolder> holder(std::move(socket), "the run's holder");
  holder.Post(request);
  co_return co_await Expect<Answer>(holder, nullptr, After(limit));
}

}  // namespace

Fd ListenForOwner(const Run& run) { return ListenAbstract(HolderAddress(run.id())); }

Task<> ServeOwner(Run& run, Fd listener) {
  while (true) {
    const bool is_ready = co_await WhenReadable(*listener);
    if (!is_ready) co_return;
    Fd asker = Accept(*listener);
    if (asker && PeerCredentials(*asker).uid == geteuid()) co_await AnswerOwner(run, std::move(asker));
  }
}

Task<std::vector<std::string>> RequestWidening(Instance instance, std::string run, FlagValues flags) {
  const WideningRequest request{std::move(flags)};
  WideningDone done = co_await AskHolder<WideningDone>(instance, run, request, kWideningLimit);
  co_return std::move(done.variables);
}

Task<SnapshotNote> RequestSave(Instance instance, std::string run, SaveRequest request) {
  co_return co_await AskHolder<SnapshotNote>(instance, run, std::move(request), kCaptureLimit);
}

Task<std::string> RequestPause(Instance instance, std::string run) {
  const PauseRequest request;
  co_await AskHolder<Ok>(instance, run, request, kCaptureLimit);
  co_await WaitForRun(instance, run);
  co_return run;
}

}  // namespace cordon::client
