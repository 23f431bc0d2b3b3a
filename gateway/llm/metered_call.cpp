#include "gateway/llm/metered_call.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/core/event_stream.h"

namespace cordon::gateway {
namespace {

constexpr uint64_t kBytesPerOutputToken = 4;
// Reasoning is paid for but not shown, so a call that is cut off cannot be judged by its text alone.
constexpr std::chrono::milliseconds kTimePerOutputToken{10};
constexpr double kUnknownSurcharge = 2.5;  // The highest that any provider lists.

Framing FramingOf(const Response& head, bool wants_stream) {
  const std::string type = Lowercase(head.headers.Get("content-type"));
  if (type.starts_with(kEventStreamType)) return Framing::kAwsEventStream;
  // ChatGPT's streams have no type.
  const bool is_stream =
      type.starts_with("text/event-stream") || (type.empty() && wants_stream && head.status < 300);
  return is_stream ? Framing::kServerSentEvents : Framing::kWhole;
}

bool HasCountedPrompt(const llm::Report& report) {
  return std::ranges::any_of(report.by_model,
                             [](const auto& entry) { return entry.second.PromptTokens() > 0; });
}

}  // namespace

MeteredCall::MeteredCall(const llm::Dialect& dialect, Prices& prices, const Journal& journal, LlmCall entry,
                         llm::Call call, CallSize call_size, Reservation reservation)
    : dialect_(&dialect),
      prices_(&prices),
      journal_(&journal),
      entry_(std::move(entry)),
      call_(std::move(call)),
      call_size_(std::move(call_size)),
      reservation_(std::move(reservation)) {}

MeteredCall::~MeteredCall() {
  BestEffort([this] { Charge(); });
}

// The provider finishes an unstreamed call even if the client leaves. And a budget would have to assume the
// worst of a prompt that was never counted, and cannot guess what hosted tools went on to do.
bool MeteredCall::ContinuesWithoutClient() const {
  const bool is_input_known = !call_.open_ended && meter_ && HasCountedPrompt(meter_->report());
  return !call_.streams || (reservation_.has_budget() && !is_input_known);
}

void MeteredCall::OnSending() {
  ProviderReply::OnSending();
  sent_at_ = Clock::now();
}

void MeteredCall::OnHead(Response& head) {
  ProviderReply::OnHead(head);
  const Framing framing = FramingOf(head, call_.streams);
  meter_.emplace(*dialect_, framing, call_.hides_usage_event);
  if (framing == Framing::kServerSentEvents) head.body_size = std::nullopt;
}

std::string_view MeteredCall::OnBody(std::string_view piece) {
  return call_.hides_usage_event ? meter_->Feed(piece) : piece;
}

// It runs as a scope ends, so it must not throw. A stream that is malformed fails in the masker too.
void MeteredCall::OnPassed(std::string_view piece) {
  if (!call_.hides_usage_event) BestEffort([&] { meter_->Feed(piece); });
}

std::string_view MeteredCall::OnEnd() {
  const std::string_view rest = meter_->Finish();
  Charge();  // Before the client can send its next call.
  return rest;
}

void MeteredCall::Estimate(Usage& usage) const {
  if (usage.PromptTokens() == 0)
    usage.input = reservation_.has_budget() ? call_size_.most_input : call_size_.likely_input;
  const uint64_t by_text =
      meter_ ? (meter_->text_bytes() + kBytesPerOutputToken - 1) / kBytesPerOutputToken : 0;
  const uint64_t by_time = (Clock::now() - *sent_at_) / kTimePerOutputToken * call_.choices;
  usage.output =
      std::max(usage.output, std::min(std::max(by_text, by_time), reservation_.max_output() * call_.choices));
}

llm::Options MeteredCall::BilledOptions(const llm::Report& report) const {
  llm::Options options = call_.options;
  if (report.tier) {
    for (const char* tier : {"fast", "flex", "priority"}) options.erase(tier);
    options.insert(report.tier->begin(), report.tier->end());
  }
  options.insert(report.options.begin(), report.options.end());
  return options;
}

void MeteredCall::Add(const std::string& model, const llm::Options& options, const Usage& usage) {
  entry_.usage += usage;
  if (usage == Usage()) return;
  std::optional<Price> price = prices_->Of(model, options);
  if (const auto plain = prices_->Of(model, {}); !price && plain) {
    price = Scaled(*plain, kUnknownSurcharge);
    entry_.estimated = true;
  }
  if (!price) price = call_size_.price;
  entry_.usd += price ? Cost(*price, usage) : 0;
  entry_.unpriced = entry_.unpriced || !price;
}

void MeteredCall::Charge() {
  if (std::exchange(charged_, true)) return;
  llm::Report report = meter_ ? meter_->report() : llm::Report();
  entry_.status = status();
  entry_.dialect = dialect_->name;
  if (sent_at_) entry_.duration_ms = (Clock::now() - *sent_at_) / std::chrono::milliseconds(1);
  // A call that was never sent, or that the provider rejected before it generated anything, needs no
  // estimate.
  const bool is_rejected = status() >= 300 || (report.failed && meter_->text_bytes() == 0);
  entry_.estimated = !report.final && sent_at_ && !is_rejected;
  if (entry_.estimated) Estimate(report.by_model[""]);

  for (const auto& [name, usage] : report.by_model) {
    llm::Options options = BilledOptions(report);
    if (name.starts_with(':')) options.insert(name.substr(1));
    Add(name.empty() || name.starts_with(':') ? call_.models.front() : name, options, usage);
  }
  Add(call_.image_model, {}, report.images);
  if (report.dollars && report.final) {
    entry_.usd = std::max(*report.dollars, 0.0);
    entry_.estimated = entry_.unpriced = false;
  }
  reservation_.Settle(entry_.usd, entry_.usage.Tokens());
  journal_->Write(entry_);
}

}  // namespace cordon::gateway
