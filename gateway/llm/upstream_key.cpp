#include "gateway/llm/upstream_key.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/llm/sigv4.h"

namespace cordon::gateway {
namespace {

constexpr int64_t kRenewalMarginMs = 90'000;
// So that an agent cannot keep the user's tools busy.
constexpr std::chrono::seconds kPauseBetweenRenewals{2};

}  // namespace

UpstreamKey::UpstreamKey(const Executor& executor, std::string upstream, const llm::Provider& provider,
                         Origin origin, LlmKey key, Services& services)
    : upstream_(std::move(upstream)),
      provider_(&provider),
      origin_(std::move(origin)),
      services_(&services),
      renewed_(executor) {
  Take(std::move(key));
}

const llm::KeyKind& UpstreamKey::kind() const {
  const auto kind = std::ranges::find(provider_->keys, key_.variable, &llm::KeyKind::variable);
  return kind == provider_->keys.end() ? provider_->keys.front() : *kind;
}

void UpstreamKey::Take(LlmKey key) {
  if (key.secret != key_.secret || key.headers != key_.headers) ++generation_;
  key_ = std::move(key);
  // One that has expired need not be masked for ever.
  const Clock::time_point expiry =
      key_.expires_ms ? After(std::chrono::milliseconds(*key_.expires_ms - NowMs()) + std::chrono::hours(1))
                      : kNever;
  services_->sent_secrets.Add(origin_, key_.secret, expiry);
  for (const auto& [name, value] : key_.headers) services_->sent_secrets.Add(origin_, value, expiry);
}

// Calls that need a key at the same time share one renewal.
Task<> UpstreamKey::Renew() {
  if (is_renewing_) {
    while (is_renewing_) co_await renewed_.Wait();
    co_return;
  }
  is_renewing_ = true;
  const OnExit done([this] {
    is_renewing_ = false;
    next_try_ = After(kPauseBetweenRenewals);
    renewed_.Notify();
  });
  if (Clock::now() < next_try_)
    co_await Sleep(std::chrono::ceil<std::chrono::milliseconds>(next_try_ - Clock::now()));
  RenewKey request;
  request.upstream = upstream_;
  try {
    Caller::Answer answer = co_await services_->caller.Ask(request);
    if (answer.message.key) Take(std::move(*answer.message.key));
    failure_.clear();
  } catch (const Error& error) {
    failure_ = error.what();
  }
}

Task<> UpstreamKey::RenewIfDue() {
  if (!key_.expires_ms || *key_.expires_ms - NowMs() > kRenewalMarginMs) co_return;
  if (*key_.expires_ms > NowMs() && Clock::now() < next_try_ + std::chrono::seconds(10)) co_return;
  co_await Renew();
  if (key_.expires_ms <= NowMs() && !failure_.empty())
    throw HttpError(RefusalCode::kCredentialUnavailable, failure_);
}

Task<> UpstreamKey::Replace(uint64_t rejected) {
  if (generation_ == rejected) co_await Renew();
  if (generation_ != rejected) co_return;
  if (!failure_.empty()) throw HttpError(RefusalCode::kCredentialUnavailable, failure_);
  throw HttpError(
      RefusalCode::kCredentialRejected,
      fmt::format("{} rejected your login; log in again outside the sandbox, and the run will use that",
                  origin_.host));
}

void UpstreamKey::Sign(Outbound& outbound) const {
  // A key is for one day, and AWS allows for a clock that is a few minutes behind.
  const std::string last_moment = fmt::format("{}T235959Z", Split(key_.signing_scope, '/').at(1));
  Headers& headers = outbound.request.headers;
  headers.Set("host", origin_.Authority());
  headers.Set("x-amz-date", std::min(llm::sigv4::Timestamp(NowMs()), last_moment));
  llm::sigv4::Message message{outbound.request.method, outbound.request.Path(), {}, outbound.body};
  for (const auto& [name, value] : headers.Only({"content-type", "host", "x-amz-"}))
    message.headers[Lowercase(name)] = value;
  headers.Set("authorization",
              llm::sigv4::Authorization(FromBase64(key_.secret), key_.signing_scope, message));
}

void UpstreamKey::AddTo(Outbound& outbound) const {
  if (key_.secret.empty()) return;
  Headers& headers = outbound.request.headers;
  for (const auto& [name, value] : key_.headers) headers.Set(name, value);
  if (!key_.signing_scope.empty()) {
    Sign(outbound);
    return;
  }
  headers.Set(kind().header, fmt::format("{}{}", kind().scheme, key_.secret));
  for (const auto& [name, token] : kind().needs) {
    if (!headers.Lists(name, token))
      headers.Set(name, headers.Count(name) > 0 ? fmt::format("{},{}", headers.Get(name), token) : token);
  }
}

void ProviderReply::OnHead(Response& head) {
  status_ = head.status;
  const std::string_view aws_error = head.headers.Get("x-amzn-errortype");
  const bool is_rejection = head.status == 401 || aws_error.starts_with("ExpiredToken") ||
                            aws_error.starts_with("UnrecognizedClient");
  if (is_rejection && stops_at_rejection_) throw KeyRejected();
}

}  // namespace cordon::gateway
