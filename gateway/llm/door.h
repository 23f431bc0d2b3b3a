#pragma once

#include <deque>
#include <set>

#include "gateway/core/door.h"
#include "gateway/core/services.h"
#include "gateway/llm/accounting.h"
#include "gateway/llm/metered_call.h"
#include "gateway/llm/request_body.h"

namespace cordon::gateway {

// One upstream's API: checks the token, the model, the features and the limits, then swaps in the key.
class LlmDoor final : public Door {
 public:
  LlmDoor(const Executor& executor, const std::string& name, LlmPolicy policy, LlmCredential credential,
          Accounting& accounting, Services& services);

  Task<> Serve(Exchange& exchange, std::string_view path) override;
  bool Recognizes(const Request& request) const override;
  Task<> Close() override;

 private:
  // A request that the policy allows.
  struct Admitted {
    llm::RouteMatch match;
    llm::Call call;
    Outbound outbound;
    std::optional<RequestBody> body;
  };

  Task<> Forward(Exchange& exchange, const std::optional<llm::RouteMatch>& match);
  Task<> ReadBody(Exchange& exchange, Admitted& admitted);
  Task<> ForwardMetered(Exchange& exchange, Admitted& admitted);
  Task<Reservation> AwaitReservation(Exchange& exchange, const CallSize& call_size);
  Task<> Send(Exchange& exchange, Outbound& outbound, ProviderReply& reply);
  Task<> GiveToken(Exchange& exchange);

  bool HasFeature(std::string_view feature) const;
  void Authorize(const llm::Call& call) const;
  Task<> AskAuthorizer(const Admitted& admitted);
  void RequirePrices(const llm::Call& call);
  void CountRequest(bool metered);
  std::string Key(std::string_view name) const;

  std::string name_;
  LlmPolicy policy_;
  const llm::Provider* provider_;
  Url upstream_;  // With the API's root.
  std::string token_;
  UpstreamKey key_;
  Prices prices_;
  Accounting* accounting_;
  Services* services_;

  std::vector<Budget*> budgets_;
  Budget* calls_ = nullptr;  // Of max_requests.
  std::deque<Clock::time_point> last_minute_;
  std::set<MeteredCall*> in_flight_;
};

}  // namespace cordon::gateway
