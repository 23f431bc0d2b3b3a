#pragma once

#include "common/llm/provider.h"
#include "gateway/core/relay.h"

namespace cordon::gateway {

// The real credential of one upstream. If it is a login's, the client renews it.
class UpstreamKey : Immovable {
 public:
  UpstreamKey(const Executor& executor, std::string upstream, const llm::Provider& provider, Origin origin,
              LlmKey key, Services& services);

  const llm::KeyKind& kind() const;
  bool is_renewable() const { return key_.is_renewable; }
  // Changes whenever the key does.
  uint64_t generation() const { return generation_; }

  // Throws if the key has expired and no other can be had.
  Task<> RenewIfDue();
  // After the provider has rejected that generation. Throws if no other can be had.
  Task<> Replace(uint64_t rejected);
  // The request must be complete, as it may be signed.
  void AddTo(Outbound& outbound) const;

 private:
  Task<> Renew();
  void Take(LlmKey key);
  void Sign(Outbound& outbound) const;

  std::string upstream_;
  const llm::Provider* provider_;
  Origin origin_;
  Services* services_;
  LlmKey key_;
  uint64_t generation_ = 0;
  std::string failure_;  // Of the last renewal.
  Clock::time_point next_try_;
  bool is_renewing_ = false;
  Signal renewed_;
};

// Thrown from a reply that rejects a key which can be renewed.
class KeyRejected : public Error {
 public:
  KeyRejected() : Error(Code::kSecretUnavailable, "the provider rejected the key") {}
};

// Notes the status of a provider's reply, and throws KeyRejected if asked to.
class ProviderReply : public ReplyFilter {
 public:
  void StopAtRejection(bool stops) { stops_at_rejection_ = stops; }
  void OnSending() override { status_ = 0; }
  void OnHead(Response& head) override;

 protected:
  int status() const { return status_; }  // 0 if there is none yet.

 private:
  bool stops_at_rejection_ = false;
  int status_ = 0;
};

}  // namespace cordon::gateway
