#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "common/protocol/gateway.h"
#include "launcher/supervisor/batching.h"
#include "launcher/supervisor/grants.h"
#include "launcher/supervisor/run_state.h"

namespace cordon::launcher {

// The supervisor's side of the gateway: records what it reports, and tells it of grants.
class GatewayLink : Immovable {
 public:
  explicit GatewayLink(RunState& run)
      : run_(&run), channel_(std::move(run.sandbox.handles().gateway), "the gateway", 64 * kKiB) {}

  // Set once the gateway serves.
  const std::optional<GatewayReady>& ready() const { return ready_; }
  const Grants& grants() const { return grants_; }
  const std::string& last_refusal() const { return last_refusal_; }
  const std::string& asking() const { return asking_; }

  void Watch(Poller& poller);

  // Throws if it cannot be granted. `done` gets its description once the gateway enforces it.
  void Apply(const Grant& request, const std::function<void(const std::string&)>& done);
  void RecordMissingPeer(const Splice& request);

  // Has the gateway settle its calls and revoke its tokens. It is killed then, or at the deadline.
  void Stop();
  bool HasStopped() const { return stopped_; }

 private:
  struct Unconfirmed {
    Clock::time_point deadline;
    std::function<void()> done;
  };

  void OnLate();
  void ReadBatch();
  void Kill();
  void Announce(const Grant& grant, const std::string& kind);
  void Handle(const Ok& confirmation, std::vector<Fd>& fds);
  void Handle(const Failure& failure, std::vector<Fd>& fds);
  void Handle(const GatewayReady& ready, std::vector<Fd>& fds);
  void Handle(const Refusal& refusal, std::vector<Fd>& fds);
  void Handle(const Access& access, std::vector<Fd>& fds);
  void Handle(const PolicyWidened& news, std::vector<Fd>& fds);
  void Handle(const LlmCall& call, std::vector<Fd>& fds);
  void Handle(const GitPush& push, std::vector<Fd>& fds);
  void Handle(const Splice& request, std::vector<Fd>& fds);

  RunState* run_;
  GatewayChannel channel_;
  std::optional<GatewayReady> ready_;
  Grants grants_;
  std::deque<Unconfirmed> unconfirmed_;
  std::string last_refusal_;
  std::string asking_;
  Batching batching_;
  Clock::time_point stop_deadline_ = kNever;
  bool stopped_ = false;
};

}  // namespace cordon::launcher
