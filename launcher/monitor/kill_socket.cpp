#include "launcher/monitor/kill_socket.h"

#include "common/sys/unix_socket.h"

namespace cordon::launcher {
namespace {

// With more, the oldest is dropped, so that the owner cannot shut the daemon out.
constexpr size_t kMaxAskers = 64;

}  // namespace

void KillSocket::Watch(Poller& poller, const std::function<void(const StopRun&)>& stop) {
  for (auto asker = askers_.begin(); asker != askers_.end(); ++asker) {
    poller.OnReadable(asker->connection.fd(), [this, asker, stop] {
      if (!Read(*asker, stop)) askers_.erase(asker);
    });
    poller.At(asker->deadline, [this, asker] { askers_.erase(asker); });
  }
  poller.OnReadable(listener_, [this] {
    if (askers_.size() == kMaxAskers) askers_.pop_front();
    if (Fd socket = Accept(listener_))
      askers_.push_back({{std::move(socket), "a client", 4 * kKiB}, After(kReplyLimit)});
  });
}

bool KillSocket::Read(Asker& asker, const std::function<void(const StopRun&)>& stop) {
  ClientConnection& connection = asker.connection;
  try {
    auto request = connection.TryReceive();
    if (!request) return !connection.closed();
    const Caller caller = Caller::Of(connection.fd());
    if (const auto* review = request->As<OpenStored>();
        review && review->run == run_->id && caller.IsRoot()) {
      reviewers_.push_back(std::move(connection));
      return false;
    }
    if (const auto* more = request->As<ExtendRun>();
        more && more->run == run_->id && caller.Means(more->run, run_->id, run_->name, run_->owner)) {
      Validate(Limits{.timeout_ms = more->by_ms});
      extensions_.push_back(*more);
      connection.Post(Ok{});
      return false;
    }
    if (const auto* reason = request->As<StopRun>(); reason && caller.IsRoot()) {
      stop(*reason);
    } else if (const auto* kill = request->As<KillRequest>();
               kill && kill->run != "last" && caller.Means(kill->run, run_->id, run_->name, run_->owner)) {
      stop({Code::kKilled, "cordon kill"});
    } else {
      Fail(Code::kNotFound, "that is not this run");
    }
    connection.Post(Ok{});
    asker.deadline = kNever;
    return true;
  } catch (const Error& error) {
    BestEffort([&] { connection.Post(Failure::Of(error)); });
    return false;
  }
}

}  // namespace cordon::launcher
