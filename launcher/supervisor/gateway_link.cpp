#include "launcher/supervisor/gateway_link.h"

#include <sys/socket.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/refusal.h"
#include "common/policy/rules.h"
#include "launcher/supervisor/tally.h"

namespace cordon::launcher {

void GatewayLink::Watch(Poller& poller) {
  if (stopped_) return;
  if (channel_.unsent() > 0) poller.OnWritable(channel_.fd(), [this] { channel_.Flush(); });
  if (stop_deadline_ != kNever || !unconfirmed_.empty()) batching_.ReadAtOnce();
  batching_.Watch(poller, channel_.fd(), [this] { ReadBatch(); });
  poller.At(stop_deadline_, [this] { Kill(); });
  if (stop_deadline_ != kNever) return;

  if (!unconfirmed_.empty()) poller.At(unconfirmed_.front().deadline, [this] { OnLate(); });
  poller.At(grants_.NextExpiry(), [this] {
    for (const Grant& grant : grants_.TakeExpired()) Announce(grant, "expiry");
  });
}

// The monitor freezes the gateway of a run that is out of time.
void GatewayLink::OnLate() {
  if (!run_->assignment.run.IsInPauseGrace()) channel_.FailAsLate();
  for (Unconfirmed& grant : unconfirmed_) grant.deadline = After(kReplyLimit);
}

void GatewayLink::ReadBatch() {
  size_t events = 0;
  try {
    for (; events < Batching::kFullBatch; ++events) {
      auto event = channel_.TryReceive();
      if (!event) break;
      std::visit([&](const auto& message) { this->Handle(message, event->fds); }, event->message);
    }
  } catch (const std::exception&) {
    Kill();  // What cannot be recorded must not go on.
    throw;
  }
  batching_.NoteBatch(events);
  if (!channel_.closed()) return;
  Kill();
  if (stop_deadline_ == kNever) channel_.FailAsGone();
}

void GatewayLink::Stop() {
  shutdown(channel_.fd(), SHUT_WR);
  stop_deadline_ = After(kGatewayStopLimit);
}

void GatewayLink::Kill() {
  stopped_ = true;
  WriteAll(*run_->sandbox.handles().kill_gateway, "1", "cgroup.kill");
}

void GatewayLink::Apply(const Grant& request, const std::function<void(const std::string&)>& done) {
  if (!request.revoked) run_->RequireTimeLeft();
  const auto changes =
      request.revoked ? grants_.Revoke(request) : std::vector{grants_.Add(request, run_->policy())};
  std::vector<std::string> described(changes.size());
  std::ranges::transform(changes, described.begin(), Describe);
  asking_.clear();
  try {
    for (const Grant& grant : changes) Announce(grant, request.revoked ? "revocation" : "grant");
  } catch (const std::exception& error) {
    run_->outcome.Fail(Failure::Of(error));  // A revocation that did not arrive leaves the run too much.
    throw;
  }
  const auto answer = [done, text = Join(described, "; ")] { done(text); };
  if (changes.empty()) {
    answer();
  } else {
    unconfirmed_.back().done = answer;
  }
}

void GatewayLink::Announce(const Grant& grant, const std::string& kind) {
  run_->recorder.Write(kind, {{"number", grant.number}, {"of", Describe(grant)}});
  channel_.Post(grant);
  unconfirmed_.push_back({After(kReplyLimit)});
}

void GatewayLink::Handle(const Ok& /*confirmation*/, std::vector<Fd>& /*fds*/) {
  if (unconfirmed_.empty()) channel_.FailAsUnexpected();
  if (unconfirmed_.front().done) unconfirmed_.front().done();
  unconfirmed_.pop_front();
}

void GatewayLink::Handle(const Failure& failure, std::vector<Fd>& /*fds*/) {
  // One that we stopped before it was set up fails for that reason.
  if (ready_ || stop_deadline_ == kNever) failure.Throw();
}

void GatewayLink::Handle(const GatewayReady& ready, std::vector<Fd>& /*fds*/) { ready_ = ready; }

void GatewayLink::Handle(const Refusal& refusal, std::vector<Fd>& /*fds*/) {
  Tally(refusal, run_->outcome.summary());
  ++run_->counters.refusals;
  last_refusal_ = refusal.subject;
  if (refusal.code == NameOf(RefusalCode::kAskTimedOut)) asking_.clear();
  json::value fields = Encode(refusal);
  fields.as_object().erase("count");
  run_->recorder.Write("refusal", fields.as_object());
}

void GatewayLink::Handle(const Access& access, std::vector<Fd>& /*fds*/) {
  if (std::ranges::count(Split("name connection request redirect ask repository", ' '), access.kind) == 0)
    channel_.FailAsUnexpected();
  run_->recorder.Write(access.kind, Encode(access).as_object());
  if (access.kind != "ask") return;
  asking_ = AllowArgument({access.host, access.port});
  if (run_->client.unsent() == 0) run_->client.Post(access);
}

void GatewayLink::Handle(const PolicyWidened& news, std::vector<Fd>& /*fds*/) {
  run_->recorder.Write(
      "widening",
      {{"of", news.description}, {"hosts", Encode(news.hosts)}, {"repositories", Encode(news.repositories)}});
  // So that a grant can let it push.
  if (run_->policy().git.empty() && !news.repositories.empty())
    run_->assignment.policy.git.push_back({.url = news.repositories.front()});
}

void GatewayLink::Handle(const LlmCall& call, std::vector<Fd>& /*fds*/) {
  Tally(call, run_->outcome.summary());
  ++run_->counters.llm_calls;
  run_->counters.tokens += call.usage.Tokens();
  run_->counters.micro_dollars += static_cast<uint64_t>(std::clamp(call.usd * 1e6, 0.0, 1e12));
  run_->recorder.Write("llm", Encode(call).as_object());
}

void GatewayLink::Handle(const GitPush& push, std::vector<Fd>& /*fds*/) {
  Tally(push, run_->outcome.summary());
  run_->recorder.Write("push", Encode(push).as_object());
}

// The gateway is not trusted to have checked. So the name that the monitor gets is one that the user wrote.
void GatewayLink::Handle(const Splice& request, std::vector<Fd>& fds) {
  const Destination peer{request.run + ".run.cordon.internal", request.port};
  const auto covers = [&](const AllowRule& rule) { return Covers(rule, peer); };
  if (request.run.empty() || fds.size() != 1 ||
      (std::ranges::none_of(run_->policy().allow, covers) && !grants_.EverAllowed(peer)))
    channel_.FailAsUnexpected();
  // Once the run has concluded, the monitor takes no request.
  if (stop_deadline_ == kNever && run_->monitor.unsent() == 0) run_->monitor.Post(request, Borrow(fds));
}

void GatewayLink::RecordMissingPeer(const Splice& request) {
  std::vector<Fd> none;
  Handle(Refusal{.door = "egress",
                 .subject = Destination{request.run + ".run.cordon.internal", request.port}.ToString(),
                 .reason = "you have no live run of that name",
                 .code = NameOf(RefusalCode::kNoSuchRun)},
         none);
}

}  // namespace cordon::launcher
