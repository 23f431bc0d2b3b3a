#pragma once

#include <functional>
#include <list>

#include "common/sys/poller.h"
#include "launcher/monitor/blueprint.h"

namespace cordon::launcher {

// Decides which sandboxes are booted ahead. Each run that finds none adds one of its kind, and those that go
// unused for some minutes are ended. The administrator sets the least of the default kind, and the most of
// all.
class WarmPool : Immovable {
 public:
  // Starts a monitor that stands by, with its end of a socket to us.
  using StartStandby = std::function<void(const Blueprint&, const Fd& socket)>;

  WarmPool(const Config& config, StartStandby start);

  // For ReportMiss.
  int misses() const { return *misses_to_send_; }
  void Watch(Poller& poller);
  void Clear() { kinds_.clear(); }

 private:
  struct Standby {
    Fd socket;
    bool booted = false;
  };

  struct Kind {
    std::string name;
    Blueprint blueprint;
    size_t minimum = 0;
    size_t wanted = 0;
    size_t fewest_ready = 0;  // Since the last review.
    Clock::time_point next_boot;
    std::list<Standby> standbys;

    size_t Ready() const;
  };

  void GiveHeadStart(Kind& used);
  void TakeMiss();
  void HearFrom(std::list<Kind>::iterator kind, std::list<Standby>::iterator standby);
  void Review();
  void EndSurplus();
  void WatchForRefill(Poller& poller);

  size_t max_total_;
  StartStandby start_;
  Fd misses_to_send_;
  Fd misses_;
  std::list<Kind> kinds_;  // The one that was used last is first.
  Clock::time_point next_boot_;
  Clock::time_point next_growth_;
  Clock::time_point next_review_;
};

// Tells the pool that a run found no sandbox. It does not wait, and a report may be lost.
void ReportMiss(int misses, const Blueprint& blueprint);

}  // namespace cordon::launcher
