#pragma once

#include "gateway/core/journal.h"
#include "gateway/llm/budget.h"
#include "gateway/llm/meter.h"
#include "gateway/llm/prices.h"
#include "gateway/llm/upstream_key.h"

namespace cordon::gateway {

// One call that costs money, from its reservation until it is charged. It is charged however it ends.
class MeteredCall final : public ProviderReply {
 public:
  // `entry` is the start of its line in the record.
  MeteredCall(const llm::Dialect& dialect, Prices& prices, const Journal& journal, LlmCall entry,
              llm::Call call, CallSize call_size, Reservation reservation);
  ~MeteredCall() override;

  bool ContinuesWithoutClient() const override;
  void OnSending() override;
  void OnHead(Response& head) override;
  std::string_view OnBody(std::string_view piece) override;
  std::string_view OnEnd() override;
  void OnPassed(std::string_view piece) override;

  // Later calls do nothing.
  void Charge();

 private:
  void Estimate(Usage& usage) const;
  llm::Options BilledOptions(const llm::Report& report) const;
  void Add(const std::string& model, const llm::Options& options, const Usage& usage);

  const llm::Dialect* dialect_;
  Prices* prices_;
  const Journal* journal_;
  LlmCall entry_;
  llm::Call call_;
  CallSize call_size_;
  Reservation reservation_;

  std::optional<Clock::time_point> sent_at_;
  std::optional<Meter> meter_;
  bool charged_ = false;
};

}  // namespace cordon::gateway
