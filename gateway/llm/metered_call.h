#pragma once

#include "gateway/core/journal.h"
#include "gateway/core/relay.h"
#include "gateway/llm/budget.h"
#include "gateway/llm/meter.h"

namespace cordon::gateway {

// One call that costs money, from its reservation until it is charged. It is charged however it ends.
class MeteredCall final : public ReplyFilter {
 public:
  MeteredCall(const llm::Provider& provider, const std::vector<Price>& prices, const Journal& journal,
              llm::Call call, const Demand& demand, Reservation reservation, bool wants_stream);
  ~MeteredCall() override;

  // A plain call runs to its end whether or not the client waits, so its reply is worth reading.
  bool OutlastsClient() const override { return !wants_stream_; }
  void OnSending() override { sent_at_ = Clock::now(); }
  void OnHead(Response& head) override;
  std::string_view OnBody(std::string_view piece) override;
  std::string_view OnEnd() override;
  void OnPassed(std::string_view piece) override;

  // Later calls do nothing.
  void Charge();

 private:
  void Estimate(Usage& usage) const;

  const llm::Provider* provider_;
  const std::vector<Price>* prices_;
  const Journal* journal_;
  llm::Call call_;
  Demand demand_;
  Reservation reservation_;
  bool wants_stream_;

  std::optional<Clock::time_point> sent_at_;
  int status_ = 0;
  std::optional<Meter> meter_;
  bool charged_ = false;
};

}  // namespace cordon::gateway
