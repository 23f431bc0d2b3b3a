#include "gateway/llm/metered_call.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/llm/prices.h"

namespace cordon::gateway {
namespace {

constexpr uint64_t kBytesPerOutputToken = 4;
// Reasoning is paid for but not shown, so a call that is cut off cannot be judged by its text alone.
constexpr std::chrono::milliseconds kTimePerOutputToken{10};

}  // namespace

MeteredCall::MeteredCall(const llm::Provider& provider, const std::vector<Price>& prices,
                         const Journal& journal, llm::Call call, const CallSize& call_size,
                         Reservation reservation, bool wants_stream)
    : provider_(&provider),
      prices_(&prices),
      journal_(&journal),
      call_(std::move(call)),
      call_size_(call_size),
      reservation_(std::move(reservation)),
      wants_stream_(wants_stream) {}

MeteredCall::~MeteredCall() {
  BestEffort([this] { Charge(); });
}

void MeteredCall::OnHead(Response& head) {
  status_ = head.status;
  const bool is_stream = Lowercase(head.headers.Get("content-type")).starts_with("text/event-stream");
  meter_.emplace(*provider_, is_stream, call_.hides_usage_event);
  if (is_stream) head.body_size = std::nullopt;
}

std::string_view MeteredCall::OnBody(std::string_view piece) {
  return call_.hides_usage_event ? meter_->Feed(piece) : piece;
}

void MeteredCall::OnPassed(std::string_view piece) {
  if (!call_.hides_usage_event) meter_->Feed(piece);
}

std::string_view MeteredCall::OnEnd() {
  const std::string_view rest = meter_->Finish();
  Charge();  // Before the client can send its next call.
  return rest;
}

void MeteredCall::Estimate(Usage& usage) const {
  if (usage.PromptTokens() == 0) usage.input = call_size_.likely_input;
  const uint64_t by_text =
      meter_ ? (meter_->text_bytes() + kBytesPerOutputToken - 1) / kBytesPerOutputToken : 0;
  const uint64_t by_time = (Clock::now() - *sent_at_) / kTimePerOutputToken * call_.choices;
  usage.output =
      std::max(usage.output, std::min(std::max(by_text, by_time), reservation_.max_output() * call_.choices));
}

void MeteredCall::Charge() {
  if (std::exchange(charged_, true)) return;
  llm::Report report = meter_ ? meter_->report() : llm::Report();
  LlmCall entry{.provider = std::string(provider_->name), .model = call_.models.front(), .status = status_};
  // A call that was never sent, or that the provider rejected, costs nothing.
  entry.estimated = !report.final && sent_at_ && status_ < 300;
  if (entry.estimated) Estimate(report.by_model[""]);

  for (const auto& [model, usage] : report.by_model) {
    const Price* price = FindPrice(*prices_, model, call_.variants);
    if (model.empty() || !price) price = call_size_.price;
    entry.usage += usage;
    entry.usd += price ? Cost(*price, usage) : 0;
    entry.unpriced = entry.unpriced || (!price && usage.Tokens() > 0);
  }
  reservation_.Settle(entry.usd, entry.usage.Tokens());
  journal_->Write(entry);
}

}  // namespace cordon::gateway
