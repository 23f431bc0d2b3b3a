#include "gateway/core/authorizer.h"

#include "common/base/text.h"
#include "gateway/core/masker.h"

namespace cordon::gateway {
namespace {

constexpr size_t kCacheBytes = 4 * kMiB;

[[noreturn]] void FailAsUnavailable(std::string_view cause) {
  throw HttpError(RefusalCode::kAuthorizerUnavailable,
                  fmt::format("the engine in [authorize] {}, and silence refuses", cause));
}

// OpenFGA's ids cannot hold a colon, a # or a space.
std::string OpenFgaObject(std::string_view object) {
  const size_t name = object.find(':') + 1;
  return std::string(object.substr(0, name)) + PercentEncoded(object.substr(name), "-._~/@+");
}

}  // namespace

Question Question::Connection(const std::string& host, uint16_t port) {
  return {"connection", "host:" + host, {{"host", host}, {"port", port}}};
}

Question Question::ForRequest(const Origin& origin, const Request& request) {
  return {
      "request",
      "host:" + origin.host,
      {{"host", origin.host}, {"port", origin.port}, {"method", request.method}, {"path", request.Path()}}};
}

Authorizer::Authorizer(const GatewaySetup& setup, const GatewaySecrets& secrets, Network& network)
    : setup_(&setup),
      policy_(&setup.policy.authorize),
      secret_(secrets.authorize),
      dialer_(secrets.route, network) {
  if (IsOn()) url_ = Url::Parse(policy_->url());
}

std::string Authorizer::BodyFor(Question question) const {
  json::object& facts = question.facts;
  facts["run"] = setup_->run_id;
  facts["run_name"] = setup_->run_name;
  json::object body;
  if (policy_->openfga.empty()) {
    facts["kind"] = question.kind;
    facts["subject"] = policy_->subject;
    body["input"] = std::move(facts);
  } else {
    body["tuple_key"] = {
        {"user", policy_->subject}, {"relation", question.kind}, {"object", OpenFgaObject(question.object)}};
    body["context"] = std::move(facts);
    if (!policy_->model.empty()) body["authorization_model_id"] = policy_->model;
  }
  return JsonLine(body);
}

// OPA's document is true, or has `allow` and perhaps a `reason`. An undefined one has no result at all.
Authorizer::Verdict Authorizer::ReadVerdict(const Reply& reply) const {
  const json::value answer = ParseJson(reply.body);
  const auto text_of = [&](const json::value& value) {
    return Masker({secret_}).MaskWhole(TextOf(value)).substr(0, 300);
  };
  if (reply.status != 200 || !answer.is_object())
    FailAsUnavailable(Trim(fmt::format("answered {} {}", reply.status, text_of(Field(answer, "message")))));
  const json::value& result = Field(answer, policy_->openfga.empty() ? "result" : "allowed");
  const json::value& allowed =
      result.is_object() && policy_->openfga.empty() ? Field(result, "allow") : result;
  Verdict verdict{allowed == json::value(true), text_of(Field(result, "reason")),
                  After(std::chrono::milliseconds(policy_->cache_ms))};
  if (allowed.is_null() && verdict.reason.empty() && policy_->openfga.empty())
    verdict.reason = "its decision is undefined";
  return verdict;
}

Task<Authorizer::Verdict> Authorizer::Ask(const std::string& body) {
  Request request;
  request.method = "POST";
  request.target = url_.path + (policy_->openfga.empty() || url_.path.ends_with("/check") ? "" : "/check");
  request.headers.Add("Content-Type", "application/json");
  if (!secret_.empty()) request.headers.Add("Authorization", "Bearer " + secret_);
  std::optional<Reply> reply;
  try {
    reply = co_await Within(std::chrono::milliseconds(policy_->timeout_ms),
                            dialer_.Fetch(url_.origin, std::move(request), body));
  } catch (const Error& error) {
    FailAsUnavailable(fmt::format("cannot be reached ({})", error.what()));
  }
  if (!reply) FailAsUnavailable("did not answer within " + FormatDuration(policy_->timeout_ms));
  co_return ReadVerdict(*reply);
}

Task<> Authorizer::Require(Question question) {
  if (!IsOn()) co_return;
  const std::string kind = question.kind;
  const std::string body = BodyFor(std::move(question));
  const auto cached = cache_.find(body);
  Verdict verdict = cached == cache_.end() ? Verdict() : cached->second;
  if (verdict.expiry <= Clock::now()) {
    verdict = co_await Ask(body);
    cached_bytes_ += body.size() + verdict.reason.size();
    if (cached_bytes_ > kCacheBytes) {
      cache_.clear();
      cached_bytes_ = 0;
    }
    if (policy_->cache_ms > 0) cache_[body] = verdict;
  }
  if (verdict.allowed) co_return;
  throw HttpError(RefusalCode::kNotAuthorized,
                  fmt::format("the engine in [authorize] refuses this {}{}{}", Replaced(kind, "_", " "),
                              verdict.reason.empty() ? "" : ": ", verdict.reason));
}

}  // namespace cordon::gateway
