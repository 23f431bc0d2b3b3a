#pragma once

#include <functional>
#include <list>

#include "common/base/owned.h"
#include "launcher/monitor/submission.h"

namespace cordon::launcher {

// Takes requests to end one run, from the daemon or straight from the run's owner.
class KillSocket : Immovable {
 public:
  KillSocket(int listener, const LiveRun& run) : listener_(listener), run_(&run) {}

  // The asker is answered once `stop` has returned.
  void Watch(Poller& poller, const std::function<void(const StopRun&)>& stop);
  // Tells the askers that the run is over.
  void HangUp() { askers_.clear(); }

 private:
  struct Asker {
    ClientConnection connection;
    Clock::time_point deadline;
  };

  // Returns whether the asker stays.
  bool Read(Asker& asker, const std::function<void(const StopRun&)>& stop) const;

  int listener_;
  const LiveRun* run_;
  std::list<Asker> askers_;
};

}  // namespace cordon::launcher
