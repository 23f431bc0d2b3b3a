#include "gateway/llm/door.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "gateway/core/limits.h"
#include "gateway/llm/prices.h"

namespace cordon::gateway {
namespace {

using llm::Denial;

constexpr std::string_view kVersion = "/v1";
constexpr uint64_t kLongestReply = 128'000;  // Assumed for a call that sets no output limit.

class RateLimited : public HttpError {
 public:
  RateLimited(const std::string& reason, std::chrono::seconds retry_after)
      : HttpError(RefusalCode::kRequestRateLimit, reason), retry_after_(retry_after) {}

  std::chrono::seconds retry_after() const { return retry_after_; }

 private:
  std::chrono::seconds retry_after_;
};

Denial DenialOf(RefusalCode code) {
  switch (code) {
    case RefusalCode::kBadToken:
      return Denial::kBadToken;
    case RefusalCode::kMalformedRequest:
      return Denial::kMalformed;
    case RefusalCode::kRequestTooLarge:
      return Denial::kTooLarge;
    case RefusalCode::kBudgetExhausted:
      return Denial::kBudget;
    case RefusalCode::kRequestRateLimit:
      return Denial::kRate;
    case RefusalCode::kAuthorizerUnavailable:
    case RefusalCode::kUpstreamFailed:
      return Denial::kUpstream;
    default:
      return Denial::kForbidden;
  }
}

// A refusal in the provider's own error format, so that its clients show the reason.
Reply ErrorReply(const llm::Provider& provider, const RefusalCause& cause, std::chrono::seconds retry_after,
                 std::string_view user_agent) {
  const Denial denial = DenialOf(cause.code);
  const llm::ErrorShape shape = provider.error(denial, "cordon: " + Printable(cause.reason), user_agent);
  Reply reply{shape.status, {{"Content-Type", "application/json"}}, ToJson(shape.body)};
  if (denial == Denial::kRate) {
    reply.headers.Add("Retry-After", std::to_string(retry_after.count()));
  } else if (denial != Denial::kUpstream) {
    reply.headers.Add("x-should-retry", "false");
  }
  return reply;
}

bool Serves(const llm::Endpoint& endpoint, std::string_view method, std::string_view path) {
  if (method != endpoint.method || !endpoint.path.ends_with('*'))
    return method == endpoint.method && path == endpoint.path;
  const std::string_view parent = endpoint.path.substr(0, endpoint.path.size() - 1);
  const std::string_view name = path.starts_with(parent) ? path.substr(parent.size()) : "";
  return !name.empty() && !name.starts_with('.') && IsMadeOf(name, "._-:");
}

// Allows only known parameters, because a server could treat one as a field of the body.
bool IsHarmlessQuery(std::string_view query) {
  return query.empty() || std::ranges::all_of(Split(query, '&'), [](std::string_view parameter) {
           return IsMadeOf(parameter, "=._-") &&
                  llm::IsAmong(parameter.substr(0, parameter.find('=')),
                               {"beta", "limit", "after_id", "before_id", "client_version"});
         });
}

void RefuseOtherEncodings(const Headers& headers) {
  const std::string type = Lowercase(headers.Get("content-type"));
  if (headers.Count("content-encoding") > 0 || (type.contains("charset") && !type.contains("utf-8"))) {
    throw llm::BadRequest("the body must be JSON in UTF-8, and not compressed");
  }
}

CallSize SizeOf(const llm::Call& call, size_t body_bytes, const Price* price) {
  constexpr uint64_t kSystemPromptTokens = 2'000;
  constexpr uint64_t kLargestImage = 50'000;
  constexpr uint64_t kUsualImage = 2'000;
  const uint64_t text = body_bytes - call.image_bytes;
  return {.most_input = text + kSystemPromptTokens + (call.images * kLargestImage),
          .likely_input = (text / 3) + (call.images * kUsualImage),
          .max_output = call.max_output.value_or(kLongestReply),
          .choices = call.choices,
          .open_ended = call.open_ended,
          .price = price};
}

}  // namespace

LlmDoor::LlmDoor(const llm::Provider& provider, LlmPolicy policy, Credential credential,
                 Accounting& accounting, Services& services)
    : provider_(&provider),
      policy_(std::move(policy)),
      upstream_(Url::Parse(policy_.upstream)),
      credential_(std::move(credential)),
      accounting_(&accounting),
      services_(&services) {
  if (provider.url_includes_version ? upstream_.path.empty() : !upstream_.path.ends_with(kVersion)) {
    upstream_.path += kVersion;
  }
  services.sent_secrets.Add(upstream_.origin, credential_.secret);
  if (policy_.max_usd) own_budgets_.push_back({Budget::Unit::kDollars, *policy_.max_usd, Key("max_usd")});
  if (const auto tokens = policy_.max_total_tokens) {
    own_budgets_.push_back({Budget::Unit::kTokens, static_cast<double>(*tokens), Key("max_total_tokens")});
  }
  for (Budget& budget : own_budgets_) budgets_.push_back(&budget);
  if (accounting.run_budget) budgets_.push_back(&*accounting.run_budget);
}

std::string LlmDoor::Key(std::string_view name) const {
  return fmt::format("llm.{}.{}", provider_->name, name);
}

bool LlmDoor::Recognizes(const Request& request) const {
  return IsToken(request.headers.Get("x-api-key"), credential_.token) ||
         IsToken(BearerOf(request.headers), credential_.token);
}

const llm::Endpoint& LlmDoor::Admit(const Request& request, std::string_view path) const {
  if (!Recognizes(request)) {
    throw HttpError(RefusalCode::kBadToken,
                    fmt::format("the token is wrong or missing; send the value of {}", credential_.variable));
  }
  for (const llm::Endpoint& endpoint : provider_->endpoints) {
    if (path.starts_with(kVersion) && Serves(endpoint, request.method, path.substr(kVersion.size())) &&
        IsHarmlessQuery(request.Query())) {
      return endpoint;
    }
  }
  throw HttpError(RefusalCode::kEndpointNotAllowed,
                  "only calls to a model, token counts and the list of models pass");
}

void LlmDoor::Authorize(const llm::Call& call) const {
  for (const std::string& model : call.models) {
    if (policy_.models.empty() || MatchesAnyGlob(policy_.models, model)) continue;
    throw HttpError(RefusalCode::kModelNotAllowed,
                    fmt::format("the model {0} is not in {1} ({2}); have the client choose one that is, or "
                                "allow it with --model {0}",
                                model, Key("models"), Join(policy_.models, ", ")),
                    {{"model", model}});
  }
  for (const std::string& feature : call.features) {
    if (std::ranges::count(policy_.features, feature) > 0) continue;
    throw HttpError(
        RefusalCode::kFeatureNotAllowed,
        fmt::format("{0} is a way out of the sandbox, and is not in {1}; allow it with --feature {0}",
                    feature, Key("features")),
        {{"feature", feature}});
  }
}

Task<> LlmDoor::AskAuthorizer(const llm::Call& call, std::string_view path) {
  for (const std::string& model : std::set(call.models.begin(), call.models.end())) {
    Question question;
    question.kind = "model_call";
    question.object = fmt::format("model:{}/{}", provider_->name, model);
    question.facts["provider"] = provider_->name;
    question.facts["model"] = model;
    question.facts["path"] = path;
    question.facts["features"] = json::array(call.features.begin(), call.features.end());
    co_await services_->authorizer.Require(std::move(question));
  }
}

const Price* LlmDoor::PriceOf(const llm::Call& call) const {
  const bool needed = std::ranges::count(budgets_, Budget::Unit::kDollars, &Budget::unit) > 0;
  for (const std::string& model : call.models) {
    if (!needed || FindPrice(accounting_->prices, model, call.variants)) continue;
    throw HttpError(
        RefusalCode::kPriceUnknown,
        fmt::format("a budget in dollars needs the price of {0}; give --prices FILE with the line "
                    "models.\"{0}\" = {{ input = …, output = … }}, in dollars per million tokens",
                    PriceName(model, call.variants)));
  }
  return FindPrice(accounting_->prices, call.models.front(), call.variants);
}

void LlmDoor::CountRequest(bool metered) {
  if (metered && policy_.max_requests && calls_ >= *policy_.max_requests) {
    throw HttpError(RefusalCode::kBudgetExhausted, fmt::format("the budget is spent: {} made; raise {}",
                                                               Count(calls_, "call"), Key("max_requests")));
  }
  if (const auto limit = policy_.requests_per_minute) {
    const auto window = Clock::now() - std::chrono::minutes(1);
    while (!last_minute_.empty() && last_minute_.front() <= window) last_minute_.pop_front();
    if (last_minute_.size() >= *limit) {
      throw RateLimited(fmt::format("more than {} in a minute; wait, or raise {}", Count(*limit, "request"),
                                    Key("requests_per_minute")),
                        std::chrono::ceil<std::chrono::seconds>(last_minute_.front() - window));
    }
    last_minute_.push_back(Clock::now());
  }
  if (metered) ++calls_;
}

Outbound LlmDoor::BuildRequest(const Request& request, std::string_view path) const {
  Outbound outbound{.origin = upstream_.origin};
  outbound.request.method = request.method;
  outbound.request.target = fmt::format("{}{}{}", upstream_.path, path.substr(kVersion.size()),
                                        request.target.substr(request.Path().size()));

  llm::Names passed = provider_->passed_headers;
  passed.insert(passed.end(), {"accept", "user-agent", "x-stainless-"});
  Headers& headers = outbound.request.headers = request.headers.Only(passed);
  if (request.method == "POST") headers.Add("Content-Type", "application/json");
  if (credential_.secret.empty()) return outbound;  // A local server that needs no key.

  const llm::KeyKind& kind =
      *std::ranges::find(provider_->keys, credential_.variable, &llm::KeyKind::variable);
  headers.Set(kind.header, fmt::format("{}{}", kind.scheme, credential_.secret));
  for (const auto& [name, token] : kind.needs) {
    if (!headers.Lists(name, token))
      headers.Set(name, headers.Count(name) > 0 ? fmt::format("{},{}", headers.Get(name), token) : token);
  }
  return outbound;
}

Task<Reservation> LlmDoor::AwaitReservation(Exchange& exchange, CallSize call_size) {
  while (true) {
    auto answer = Reserve(budgets_, call_size);
    if (auto* reservation = std::get_if<Reservation>(&answer)) co_return std::move(*reservation);
    if (const auto* exhausted = std::get_if<Exhausted>(&answer))
      throw HttpError(RefusalCode::kBudgetExhausted, exhausted->message);
    co_await accounting_->settled.Wait();
    if (exchange.client().HasHungUp()) Fail(Code::kConnectionFailed, "the client hung up");
  }
}

Task<> LlmDoor::ForwardMetered(Exchange& exchange, const llm::Endpoint& endpoint, Outbound& outbound,
                               std::optional<RequestBody>& body, llm::Call call, Memory::Lease& memory) {
  const CallSize call_size = SizeOf(call, body->size(), PriceOf(call));
  const bool wants_stream = llm::StrictFlag(body->value(), "stream") == true;
  const OnExit wake_others([this] { accounting_->settled.Notify(); });
  Reservation reservation = co_await AwaitReservation(exchange, call_size);
  CountRequest(true);

  llm::Edits edits = std::move(call.edits);
  if (std::ranges::count(policy_.features, llm::kStorage) == 0) edits.merge(call.unless_storage);
  if (reservation.max_output() < call_size.max_output && endpoint.limit_output) {
    endpoint.limit_output(body->value(), reservation.max_output(), edits);
  }
  outbound.SetBody(std::move(*body).Edited(edits), std::move(memory));
  body.reset();

  MeteredCall metered(*provider_, accounting_->prices, services_->journal, std::move(call), call_size,
                      std::move(reservation), wants_stream);
  in_flight_.insert(&metered);
  const OnExit unregister([&] { in_flight_.erase(&metered); });
  co_await Relay(exchange, *services_, outbound, metered);
}

Task<> LlmDoor::Forward(Exchange& exchange, std::string_view path) {
  const Request& request = exchange.request();
  const llm::Endpoint& endpoint = Admit(request, path);
  Outbound outbound = BuildRequest(request, path);

  if (request.method == "POST") {
    RefuseOtherEncodings(request.headers);
    Memory::Lease memory = co_await services_->memory.Take(
        std::min(request.body_size.value_or(limits::kLlmRequestBytes), limits::kLlmRequestBytes));
    std::string text = co_await exchange.ReadWholeBody(limits::kLlmRequestBytes);
    memory.ShrinkTo(text.size());
    std::optional<RequestBody> body(std::move(text));
    llm::Call call = llm::Inspect(*provider_, endpoint, body->value());
    Authorize(call);
    if (services_->authorizer.IsOn()) co_await AskAuthorizer(call, path);
    if (endpoint.metered)
      co_return co_await ForwardMetered(exchange, endpoint, outbound, body, std::move(call), memory);
    outbound.SetBody(std::move(*body).Edited({}), std::move(memory));
  } else {
    co_await services_->authorizer.Require(Question::ForRequest(outbound.origin, outbound.request));
  }
  CountRequest(false);
  ReplyFilter unchanged;
  co_await Relay(exchange, *services_, outbound, unchanged);
}

Task<> LlmDoor::Serve(Exchange& exchange, std::string_view path) {
  const Request& request = exchange.request();
  // Neither is worth reporting: Codex tries a WebSocket before HTTP, and Claude Code warms up a connection.
  if (request.headers.Count("upgrade") > 0 && request.method == "GET") {
    co_return co_await exchange.Respond(Reply::Text(426, "use HTTP, not a WebSocket"));
  }
  if (request.method == "HEAD") co_return co_await exchange.Respond(Reply::Text(404, "nothing to warm up"));

  RefusalCause cause;
  std::chrono::seconds retry_after{};
  try {
    co_return co_await Forward(exchange, path);
  } catch (const RateLimited& error) {
    cause = error.cause();
    retry_after = error.retry_after();
  } catch (const HttpError& error) {
    cause = error.cause();
  } catch (const llm::BadRequest& error) {
    cause.code = RefusalCode::kMalformedRequest;
    cause.reason = error.what();
  }
  services_->journal.Refused(provider_->name, fmt::format("{} {}", request.method, path), cause);
  co_await exchange.Respond(ErrorReply(*provider_, cause, retry_after, request.headers.Get("user-agent")));
}

Task<> LlmDoor::Close() {
  for (MeteredCall* call : in_flight_) call->Charge();
  co_return;
}

}  // namespace cordon::gateway
