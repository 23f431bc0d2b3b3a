#pragma once

#include <functional>
#include <list>

#include "common/base/owned.h"
#include "launcher/monitor/submission.h"

namespace cordon::launcher {

// Takes requests to end or extend one run, from the daemon or straight from the run's owner. The daemon also
// asks here for the changes of the live run.
class KillSocket : Immovable {
 public:
  KillSocket(int listener, const LiveRun& run) : listener_(listener), run_(&run) {}

  // The asker is answered once `stop` has returned.
  void Watch(Poller& poller, const std::function<void(const StopRun&)>& stop);
  // Those who have asked for the changes since the last call.
  std::vector<ClientConnection> TakeReviewers() { return std::exchange(reviewers_, {}); }
  bool HasReviewers() const { return !reviewers_.empty(); }
  // How its owner has moved its time limit since the last call.
  std::vector<ExtendRun> TakeExtensions() { return std::exchange(extensions_, {}); }
  // Tells the askers that the run is over.
  void HangUp() {
    askers_.clear();
    reviewers_.clear();
  }

 private:
  struct Asker {
    ClientConnection connection;
    Clock::time_point deadline;
  };

  // Returns whether the asker stays.
  bool Read(Asker& asker, const std::function<void(const StopRun&)>& stop);

  int listener_;
  const LiveRun* run_;
  std::vector<ExtendRun> extensions_;
  std::list<Asker> askers_;
  std::vector<ClientConnection> reviewers_;
};

}  // namespace cordon::launcher
