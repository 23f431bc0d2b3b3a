#pragma once

#include <chrono>
#include <vector>

#include "common/sys/files.h"
#include "common/sys/poller.h"
#include "common/sys/process.h"
#include "launcher/shared/ids.h"
#include "launcher/shared/inspector_protocol.h"

namespace cordon::launcher {

// An inspector that is doing its one job. It is killed when this is destroyed.
class Inspector {
 public:
  // Opened ahead, so that a run which outlives an upgrade keeps the program of its own release.
  static Fd OpenProgram(const fs::path& programs) { return Open(programs / "cordon-inspector", O_PATH); }

  static Inspector WithNoRights(int program, const RunIds& ids);
  // It can read all that the agent could, even after a chmod.
  static Inspector AsAgent(int program, const RunIds& ids);

  template <class Job>
  void Start(const Job& job, const std::vector<int>& fds) {
    channel_.Post(job, fds);
  }

  // Both throw if the job failed. The first does not wait, and gives nothing while it is under way.
  template <class Result>
  std::optional<Result> TryResult(std::string_view job) {
    channel_.Flush();
    auto answer = channel_.TryReceive();
    if (!answer && !channel_.closed()) return std::nullopt;
    if (const auto* failed = answer ? answer->template As<JobFailed>() : nullptr) {
      errno = failed->error;
      Check(-1, "{}", job);
    }
    return channel_.Unwrap<Result>(std::move(answer));
  }
  template <class Result>
  Result AwaitResult(std::string_view job, Clock::time_point deadline) {
    for (channel_.Flush(deadline); AwaitReadable(channel_.fd(), deadline);) {
      if (auto result = TryResult<Result>(job)) return std::move(*result);
    }
    channel_.FailAsLate();
  }

  // `check` runs when TryResult may have something to do.
  void Watch(Poller& poller, const Poller::Handler& check) const {
    if (channel_.unsent() > 0) poller.OnWritable(channel_.fd(), check);
    poller.OnReadable(channel_.fd(), check);
  }

 private:
  Inspector(int program, const std::function<void()>& drop_privileges,
            std::pair<Fd, Fd> ends = MakeSocketPair());

  Channel<ToInspector, FromInspector> channel_;
  Process process_;
};

}  // namespace cordon::launcher
