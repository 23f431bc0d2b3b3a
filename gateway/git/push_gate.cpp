#include "gateway/git/push_gate.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::gateway::git {
namespace {

constexpr std::string_view kBranches = "refs/heads/";
constexpr size_t kMaxAncestryQueries = 32;  // Requests to the server for one push.
constexpr size_t kMaxCreated = 100'000;

std::string_view ShortName(std::string_view ref) {
  return ref.starts_with(kBranches) ? ref.substr(kBranches.size()) : ref;
}

bool IsListed(const std::vector<std::string>& patterns, std::string_view ref) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return MatchesGlob(pattern.starts_with("refs/") ? pattern : std::string(kBranches) + pattern, ref);
  });
}

// Returns false at the end of the body.
Task<bool> ReadOn(Exchange& exchange, std::string& body) {
  if (exchange.client().HasReadBody()) co_return false;
  body += co_await exchange.client().ReadBody();
  co_return true;
}

Reply PushResult(std::string report) {
  return {200, {{"Content-Type", "application/x-git-receive-pack-result"}}, std::move(report)};
}

}  // namespace

// Keeps the server's reply, to see which refs it took.
class PushGate::Outcome final : public RemoteReply {
 public:
  Outcome(PushGate& gate, const Push& push) : gate_(&gate), push_(&push) {}

  bool ContinuesWithoutClient() const override { return true; }
  std::string_view OnBody(std::string_view piece) override {
    if (reply_.size() < 4 * kMiB) reply_ += piece;
    return piece;
  }
  std::string_view OnEnd() override {
    gate_->RecordOutcome(*push_, reply_);
    return {};
  }

 private:
  PushGate* gate_;
  const Push* push_;
  std::string reply_;
};

bool PushGate::WasCreatedByRun(const RefUpdate& update) const {
  const auto created = created_.find(update.ref);
  return created != created_.end() && created->second == update.from;
}

std::optional<RefusalCause> PushGate::CheckUpdate(const Push& push, const RefUpdate& update) const {
  const GitPolicy& policy = remote_->policy();
  if (!IsListed(policy.push, update.ref) && !IsListed(services_->push_grants.Patterns(), update.ref)) {
    return RefusalCause{RefusalCode::kPushNotAllowed,
                        fmt::format("not in git.push ({}); allow it with --push {}", Join(policy.push, ", "),
                                    ShortName(update.ref))};
  }
  // A push option can tell a forge to merge.
  if (push.Has("push-options") || push.IsSigned())
    return RefusalCause{RefusalCode::kUnsupportedPush, "push options and signed pushes do not pass"};
  // Without the server's report, the record could not say what the push did.
  if (!push.Has("report-status") && !push.Has("report-status-v2"))
    return RefusalCause{RefusalCode::kUnsupportedPush, "a push must ask for its status"};
  if (update.Deletes() && !policy.allow_delete && !WasCreatedByRun(update)) {
    return RefusalCause{
        RefusalCode::kDeleteNotAllowed,
        "this run did not create it, and git.allow_delete is off; allow deletion with --allow-delete",
        {{"flag", "allow-delete"}}};
  }
  if (NeedsProof(update) && update.ref.starts_with("refs/tags/")) {
    return RefusalCause{
        RefusalCode::kForceNotAllowed,
        "this run did not create the tag, and git.allow_force is off; allow moving it with --allow-force",
        {{"flag", "allow-force"}}};
  }
  return std::nullopt;
}

bool PushGate::NeedsProof(const RefUpdate& update) const {
  return !update.Creates() && !update.Deletes() && !remote_->policy().allow_force && !WasCreatedByRun(update);
}

Task<PushGate::Refusals> PushGate::CheckUpdates(Exchange& exchange, const Push& push, std::string& body) {
  Refusals refusals;
  std::vector<RefUpdate> unproved;
  for (const RefUpdate& update : push.updates()) {
    if (auto refusal = CheckUpdate(push, update)) refusals[update.ref] = std::move(*refusal);
    if (NeedsProof(update)) unproved.push_back(update);
  }
  if (!refusals.empty() || unproved.empty()) co_return refusals;

  // A command has no flag for force. The server checks `from`, and we check that `to` descends from it.
  PackReader pack(push.IsSha256());
  for (bool more = true; more && !pack.Parse(std::string_view(body).substr(push.size()));) {
    more = body.size() < limits::kPushCommitBytes;
    if (more) more = co_await ReadOn(exchange, body);
  }
  for (size_t queries = 0; const RefUpdate& update : unproved) {
    Ancestry ancestry = TraceAncestry(pack.commits(), update.from, update.to);
    if (!ancestry.proved && !ancestry.frontier.empty() && ++queries <= kMaxAncestryQueries) {
      ancestry.proved = co_await remote_->IsAncestor(update.from, ancestry.frontier);
    }
    if (ancestry.proved) continue;
    refusals[update.ref] = {
        RefusalCode::kForceNotAllowed,
        "not shown to be a fast-forward, and git.allow_force is off; allow rewinding with --allow-force",
        {{"flag", "allow-force"}}};
    break;
  }
  co_return refusals;
}

Task<PushGate::Refusals> PushGate::AskAuthorizer(const Push& push) {
  Refusals refusals;
  for (const RefUpdate& update : push.updates()) {
    try {
      co_await remote_->Authorize("push", &update);
    } catch (const HttpError& refusal) {
      refusals[update.ref] = refusal.cause();
      break;
    }
  }
  co_return refusals;
}

// While this push waited, another may have spent its grant, or the user revoked it. So it is checked again,
// with no wait before the grant is spent.
PushGate::Refusals PushGate::SpendGrants(const Push& push) {
  Refusals refusals;
  std::vector<std::string> granted;
  for (const RefUpdate& update : push.updates()) {
    if (auto refusal = CheckUpdate(push, update)) refusals[update.ref] = std::move(*refusal);
    if (!IsListed(remote_->policy().push, update.ref)) granted.push_back(update.ref);
  }
  if (refusals.empty()) services_->push_grants.Spend(std::move(granted), IsListed);
  return refusals;
}

Task<> PushGate::Reject(Exchange& exchange, const Push& push, const Refusals& refusals) {
  std::map<std::string, std::string> why;
  for (auto [ref, cause] : refusals) {
    why[ref] = cause.reason;
    cause.needs.insert({{"repository", remote_->policy().url}, {"ref", ref}});
    services_->journal.Refused("git", fmt::format("push {} to {}", ShortName(ref), remote_->policy().url),
                               std::move(cause));
  }
  // Git reads no reply until it has sent everything.
  while (!exchange.client().HasReadBody()) co_await exchange.client().ReadBody();
  co_await exchange.Respond(PushResult(push.Rejection(why)));
}

void PushGate::RecordOutcome(const Push& push, std::string_view reply) {
  std::set<std::string> accepted;
  BestEffort([&] { accepted = push.Accepted(reply); });
  for (const RefUpdate& update : push.updates()) {
    if (!accepted.contains(update.ref)) continue;
    const bool ours = update.Creates() || WasCreatedByRun(update);
    created_.erase(update.ref);
    if (ours && !update.Deletes() && created_.size() < kMaxCreated) created_[update.ref] = update.to;
    services_->journal.Write(GitPush{remote_->policy().url, update.ref, update.from, update.to});
  }
}

Task<> PushGate::Serve(Exchange& exchange) {
  if (exchange.request().headers.Count("content-encoding") > 0) throw Unreadable("it is compressed");
  Memory::Lease memory = co_await services_->memory.Take(3 * limits::kPushCommitBytes);
  co_await exchange.AcceptBody();
  std::string body;
  Push push;
  while (!push.Parse(body)) {
    const bool more = co_await ReadOn(exchange, body);
    if (!more) throw Unreadable("its commands do not end");
  }
  // Before a large push, git sends an empty one to test its credentials.
  if (push.updates().empty()) co_return co_await exchange.Respond(PushResult(""));

  Refusals refusals = co_await CheckUpdates(exchange, push, body);
  if (refusals.empty()) refusals = co_await AskAuthorizer(push);
  std::optional<Outbound> outbound;
  try {
    if (refusals.empty()) outbound = co_await remote_->BuildServiceRequest("POST", GitService::kReceivePack);
  } catch (const HttpError& no_credential) {
    for (const RefUpdate& update : push.updates()) refusals[update.ref] = no_credential.cause();
  }
  if (refusals.empty()) refusals = SpendGrants(push);
  if (!refusals.empty()) co_return co_await Reject(exchange, push, refusals);

  outbound->SetBody(std::move(body), std::move(memory));
  if (!exchange.client().HasReadBody()) outbound->request.body_size = exchange.request().body_size;
  Outcome outcome(*this, push);
  co_await Relay(exchange, *services_, *outbound, outcome);
}

}  // namespace cordon::gateway::git
