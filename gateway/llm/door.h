#pragma once

#include <deque>
#include <set>

#include "gateway/core/services.h"
#include "gateway/llm/metered_call.h"
#include "gateway/llm/request_body.h"

namespace cordon::gateway {

// The prices and the run's budget, which all providers' doors share.
struct Accounting {
  std::vector<Price> prices;
  std::optional<Budget> run_budget;
  Signal settled;
};

// One provider's API: checks the token, the model, the features and the limits, then swaps in the key.
class LlmDoor final : public Door {
 public:
  LlmDoor(const llm::Provider& provider, LlmPolicy policy, Credential credential, Accounting& accounting,
          Services& services);

  Task<> Serve(Exchange& exchange, std::string_view path) override;
  bool Recognizes(const Request& request) const override;
  Task<> Close() override;

 private:
  Task<> Forward(Exchange& exchange, std::string_view path);
  Task<> ForwardMetered(Exchange& exchange, const llm::Endpoint& endpoint, Outbound& outbound,
                        std::optional<RequestBody>& body, llm::Call call, Memory::Lease& memory);
  Task<Reservation> AwaitReservation(Exchange& exchange, CallSize call_size);

  const llm::Endpoint& Admit(const Request& request, std::string_view path) const;
  void Authorize(const llm::Call& call) const;
  Task<> AskAuthorizer(const llm::Call& call, std::string_view path);
  const Price* PriceOf(const llm::Call& call) const;
  void CountRequest(bool metered);
  Outbound BuildRequest(const Request& request, std::string_view path) const;
  std::string Key(std::string_view name) const;

  const llm::Provider* provider_;
  LlmPolicy policy_;
  Url upstream_;
  Credential credential_;
  Accounting* accounting_;
  Services* services_;

  std::deque<Budget> own_budgets_;
  std::vector<Budget*> budgets_;
  uint64_t calls_ = 0;
  std::deque<Clock::time_point> last_minute_;
  std::set<MeteredCall*> in_flight_;
};

}  // namespace cordon::gateway
