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
              llm::Call call, const CallSize& call_size, Reservation reservation, bool wants_stream);
  ~MeteredCall() override;

  // The provider finishes an unstreamed call even if the client leaves, so read its usage anyway.
  bool ContinuesWithoutClient() const override { return !wants_stream_; }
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
  CallSize call_size_;
  Reservation reservation_;
  bool wants_stream_;

  std::optional<Clock::time_point> sent_at_;
  int status_ = 0;
  std::optional<Meter> meter_;
  bool charged_ = false;
};

}  // namespace cordon::gateway
