#include "cli/commands/widening.h"

#include <unistd.h>

#include "cli/tty/output.h"
#include "client/host/launcher.h"
#include "client/session/live_runs.h"
#include "common/sys/unix_socket.h"

namespace cordon::cli {
namespace {

struct WideningRequest {
  client::FlagValues flags;
};
CORDON_FORMAT(WideningRequest, ("holder.widen", 1, true), flags)

struct WideningDone {
  std::vector<std::string> variables;
};
CORDON_FORMAT(WideningDone, ("holder.widened", 1), variables)

using ToHolder = std::variant<WideningRequest>;
using FromHolder = std::variant<Failure, WideningDone>;

// The holder runs the user's package managers, to ask for their settings.
constexpr std::chrono::minutes kWideningLimit{2};

std::string AddressOf(const std::string& id) { return "cordon-holder-" + id; }

Task<> Answer(client::Run& run, Fd socket) {
  Channel<FromHolder, ToHolder> asker(std::move(socket), "cordon grant");
  try {
    auto incoming = co_await client::Receive(asker, After(kReplyLimit));
    if (!incoming) co_return;
    WideningDone done;
    done.variables = co_await run.Widen(std::get<WideningRequest>(incoming->message).flags);
    asker.Post(done);
  } catch (const std::exception& error) {
    asker.Post(Failure::Of(error));
  }
}

}  // namespace

Task<> OfferWidening(client::Run& run) {
  const Fd listener = ListenAbstract(AddressOf(run.id()));  // If the name is taken, no one is answered.
  while (true) {
    const bool is_ready = co_await client::WhenReadable(*listener);
    if (!is_ready) co_return;
    Fd asker = Accept(*listener);
    if (asker && PeerCredentials(*asker).uid == geteuid()) co_await Answer(run, std::move(asker));
  }
}

Task<std::vector<std::string>> RequestWidening(std::string run, client::FlagValues flags) {
  const client::RunControl control = co_await client::ConnectToRun(OwnInstance(), std::move(run));
  if (control.run.owner != geteuid())
    Fail(Code::kPermissionDenied, "only its owner can give a run a repository, packages or a port");
  Fd socket = ConnectAbstract(AddressOf(control.run.id));
  if (!socket || PeerCredentials(*socket).uid != geteuid()) {
    Fail(Code::kNotFound,
         "the cordon command that holds run {} is not in this network, or is of an older release",
         control.run.id);
  }
  Channel<ToHolder, FromHolder> holder(std::move(socket), "the run's holder");
  holder.Post(WideningRequest{std::move(flags)});
  auto answer = co_await client::Receive(holder, After(kWideningLimit));
  co_return holder.Unwrap<WideningDone>(std::move(answer)).variables;
}

}  // namespace cordon::cli
