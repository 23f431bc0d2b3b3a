#include "gateway/llm/door.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/core/limits.h"
#include "gateway/llm/request_head.h"

namespace cordon::gateway {
namespace {

using llm::Denial;

constexpr uint64_t kAssumedMaxOutput = 128'000;  // For a call that sets no output limit.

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
    case RefusalCode::kCredentialUnavailable:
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
  for (const auto& [name, value] : shape.headers) reply.headers.Add(name, value);
  if (denial == Denial::kRate) {
    reply.headers.Add("Retry-After", std::to_string(retry_after.count()));
  } else if (denial != Denial::kUpstream) {
    reply.headers.Add("x-should-retry", "false");
  }
  return reply;
}

const llm::Provider& ProviderOf(const std::string& name, const LlmPolicy& policy) {
  const llm::Provider* provider = llm::ProviderNamed(policy.ProviderOr(name));
  if (!provider) Fail(Code::kLaterVersion, "this gateway has no provider {}", policy.ProviderOr(name));
  return *provider;
}

// A base URL that clients expect to end in the root has its own, unless it has no path at all.
Url WithRoot(const llm::Provider& provider, Url url) {
  const bool lacks_root =
      provider.url_ending == provider.root ? url.path.empty() : !url.path.ends_with(provider.root);
  if (lacks_root) url.path += provider.root;
  return url;
}

void RefuseOtherEncodings(const Headers& headers) {
  const std::string type = Lowercase(headers.Get("content-type"));
  if (headers.Count("content-encoding") > 0 || (type.contains("charset") && !type.contains("utf-8"))) {
    throw llm::BadRequest("the body must be JSON in UTF-8, and not compressed");
  }
}

CallSize SizeOf(const llm::Call& call, size_t body_bytes, std::optional<Price> price) {
  constexpr uint64_t kSystemPromptTokens = 2'000;
  constexpr uint64_t kLargestImage = 50'000;
  constexpr uint64_t kUsualImage = 2'000;
  const uint64_t text = body_bytes - std::min(body_bytes, call.image_bytes);
  return {
      .most_input = text + (call.max_output == 0 ? 0 : kSystemPromptTokens) + (call.images * kLargestImage),
      .likely_input = (text / 3) + (call.images * kUsualImage),
      .max_output = call.max_output.value_or(kAssumedMaxOutput),
      .choices = call.choices,
      .open_ended = call.open_ended,
      .price = std::move(price)};
}

}  // namespace

LlmDoor::LlmDoor(const Executor& executor, const std::string& name, LlmPolicy policy,
                 LlmCredential credential, Accounting& accounting, Services& services)
    : name_(name),
      policy_(std::move(policy)),
      provider_(&ProviderOf(name, policy_)),
      upstream_(WithRoot(*provider_, Url::Parse(policy_.upstream))),
      token_(std::move(credential.token)),
      key_(executor, name, *provider_, upstream_.origin, std::move(credential.key), services),
      prices_(accounting.prices(), *provider_, policy_),
      accounting_(&accounting),
      services_(&services) {
  using enum Budget::Unit;
  if (policy_.max_usd) budgets_.push_back(&accounting.Add({kDollars, *policy_.max_usd, Key("max_usd")}));
  if (const auto tokens = policy_.max_total_tokens)
    budgets_.push_back(&accounting.Add({kTokens, static_cast<double>(*tokens), Key("max_total_tokens")}));
  if (const auto calls = policy_.max_requests)
    calls_ = &accounting.Add({kCalls, static_cast<double>(*calls), Key("max_requests")});
  std::ranges::copy(accounting.for_all(), std::back_inserter(budgets_));
}

std::string LlmDoor::Key(std::string_view name) const { return fmt::format("llm.{}.{}", name_, name); }

bool LlmDoor::Recognizes(const Request& request) const { return CarriesToken(request, *provider_, token_); }

bool LlmDoor::HasFeature(std::string_view feature) const {
  const auto grants = services_->granted_features.find(std::string(feature));
  return std::ranges::count(policy_.features, feature) > 0 ||
         (grants != services_->granted_features.end() && grants->second > 0);
}

void LlmDoor::Authorize(const llm::Call& call) const {
  for (const std::string& project : call.projects) {
    if (!policy_.project.empty() && project != policy_.project) {
      throw HttpError(RefusalCode::kEndpointNotAllowed,
                      "only calls in the project " + policy_.project + " pass");
    }
  }
  for (const std::string& model : call.models) {
    if (policy_.models.empty() || MatchesAnyGlob(policy_.models, model)) continue;
    throw HttpError(RefusalCode::kModelNotAllowed,
                    fmt::format("the model {0} is not in {1} ({2}); have the client choose one that is, or "
                                "allow it with --model {0}",
                                model, Key("models"), Join(policy_.models, ", ")),
                    {{"model", model}});
  }
  std::vector<std::string> missing;
  std::ranges::copy_if(call.features, std::back_inserter(missing),
                       [&](const std::string& feature) { return !HasFeature(feature); });
  if (missing.empty()) return;
  throw HttpError(
      RefusalCode::kFeatureNotAllowed,
      fmt::format(
          "{} may be a way out of the sandbox or the budget, and {} not in {}; allow {} with --feature {}",
          Join(missing, ", "), missing.size() > 1 ? "are" : "is", Key("features"),
          missing.size() > 1 ? "them" : "it", Join(missing, " --feature ")),
      {{"feature", missing.front()}});
}

Task<> LlmDoor::AskAuthorizer(const Admitted& admitted) {
  const llm::Call& call = admitted.call;
  if (!admitted.body || call.models.empty()) {
    co_await services_->authorizer.Require(Question::ForRequest(upstream_.origin, admitted.outbound.request));
    co_return;
  }
  for (const std::string& model : std::set(call.models.begin(), call.models.end())) {
    Question question;
    question.kind = "model_call";
    question.object = fmt::format("model:{}/{}", name_, model);
    question.facts["provider"] = name_;
    question.facts["model"] = model;
    question.facts["path"] = std::string(provider_->root) + admitted.match.path;
    question.facts["features"] = json::array(call.features.begin(), call.features.end());
    co_await services_->authorizer.Require(std::move(question));
  }
}

void LlmDoor::RequirePrices(const llm::Call& call) {
  if (std::ranges::count(budgets_, Budget::Unit::kDollars, &Budget::unit) == 0) return;
  const auto require = [&](const std::string& model, const llm::Options& options) {
    if (prices_.Of(model, options)) return;
    throw HttpError(
        RefusalCode::kPriceUnknown,
        fmt::format("a budget in dollars needs the price of {0}; give --prices FILE with the line "
                    "models.\"{0}\" = {{ input = …, output = … }}, in dollars per million tokens",
                    PriceName(model, options)));
  };
  for (const std::string& model : call.models)
    require(model, model == call.image_model && model != call.models.front() ? llm::Options() : call.options);
  if (!call.image_model.empty()) require(call.image_model, {});
}

void LlmDoor::CountRequest(bool metered) {
  const auto refuse = [this] {
    throw HttpError(RefusalCode::kBudgetExhausted,
                    fmt::format("the budget is spent: {} made; raise {}", calls_->Format(calls_->limit),
                                calls_->setting));
  };
  if (metered && calls_ && calls_->Committed() >= calls_->limit) refuse();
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
  if (metered && calls_ && !calls_->TrySpend(1)) refuse();
}

Task<Reservation> LlmDoor::AwaitReservation(Exchange& exchange, const CallSize& call_size) {
  while (true) {
    auto answer = Reserve(budgets_, call_size);
    if (auto* reservation = std::get_if<Reservation>(&answer)) co_return std::move(*reservation);
    if (const auto* exhausted = std::get_if<Exhausted>(&answer))
      throw HttpError(RefusalCode::kBudgetExhausted, exhausted->message);
    co_await accounting_->AwaitSettlement();
    if (exchange.client().HasHungUp()) Fail(Code::kConnectionFailed, "the client hung up");
  }
}

// A login's key can be revoked at any time, as when the user's own agent renews it. The call is then sent
// again.
Task<> LlmDoor::Send(Exchange& exchange, Outbound& outbound, ProviderReply& reply) {
  co_await key_.RenewIfDue();
  const Headers unsigned_headers = key_.is_renewable() ? outbound.request.headers : Headers();
  const uint64_t generation = key_.generation();
  key_.AddTo(outbound);
  reply.StopAtRejection(outbound.may_be_resent = key_.is_renewable());
  try {
    co_await Relay(exchange, *services_, outbound, reply);
    co_return;
  } catch (const KeyRejected&) {
    reply.StopAtRejection(outbound.may_be_resent = false);
  }
  co_await key_.Replace(generation);
  outbound.request.headers = unsigned_headers;
  key_.AddTo(outbound);
  co_await Relay(exchange, *services_, outbound, reply);
}

Task<> LlmDoor::ForwardMetered(Exchange& exchange, Admitted& admitted) {
  const llm::Dialect& dialect = *admitted.match.route->dialect;
  llm::Call& call = admitted.call;
  RequirePrices(call);
  CallSize call_size = SizeOf(call, admitted.body->size(), prices_.HighestFor(call));
  call_size.takes_limit = dialect.limit_output != nullptr;
  const OnExit wake_others([this] { accounting_->NoteSettlement(); });
  Reservation reservation = co_await AwaitReservation(exchange, call_size);
  CountRequest(true);

  llm::Edits edits = std::move(call.edits);
  if (!HasFeature(llm::kStorage)) edits.merge(call.unless_storage);
  if (reservation.max_output() < call_size.max_output && dialect.limit_output)
    dialect.limit_output(admitted.body->value(), reservation.max_output(), edits);
  admitted.outbound.SetBody(std::move(*admitted.body).Edited(edits), std::move(admitted.outbound.memory));
  admitted.body.reset();

  LlmCall entry{.provider = name_, .model = call.models.front(), .notional = key_.kind().is_subscription};
  MeteredCall metered(dialect, prices_, services_->journal, std::move(entry), std::move(call),
                      std::move(call_size), std::move(reservation));
  in_flight_.insert(&metered);
  const OnExit unregister([&] { in_flight_.erase(&metered); });
  co_await Send(exchange, admitted.outbound, metered);
}

Task<> LlmDoor::ReadBody(Exchange& exchange, Admitted& admitted) {
  const Request& request = exchange.request();
  RefuseOtherEncodings(request.headers);
  admitted.outbound.memory = co_await services_->memory.Take(
      std::min(request.body_size.value_or(limits::kLlmRequestBytes), limits::kLlmRequestBytes));
  std::string text = co_await exchange.ReadWholeBody(limits::kLlmRequestBytes);
  admitted.outbound.memory.ShrinkTo(text.size());
  admitted.body.emplace(std::move(text));
  admitted.call = llm::Inspect(*admitted.match.route->dialect, admitted.match.model, admitted.body->value());
  admitted.call.streams = admitted.call.streams || admitted.match.route->use == llm::Use::kStreamed;
}

// The agent's placeholder for a refresh token is the run's token, and buys only that.
Task<> LlmDoor::GiveToken(Exchange& exchange) {
  const std::string form = co_await exchange.ReadWholeBody(limits::kHeadBytes);
  if (!form.contains(token_))
    throw HttpError(RefusalCode::kBadToken, "the refresh token is wrong or missing");
  Reply reply;
  reply.headers.Add("Content-Type", "application/json");
  json::object answer;
  answer["access_token"] = token_;
  answer["token_type"] = "Bearer";
  answer["expires_in"] = 3600;
  reply.body = ToJson(answer);
  co_await exchange.Respond(std::move(reply));
}

Task<> LlmDoor::Forward(Exchange& exchange, const std::optional<llm::RouteMatch>& match) {
  const Request& request = exchange.request();
  if (match && match->route->use == llm::Use::kToken) co_return co_await GiveToken(exchange);
  if (!Recognizes(request)) {
    throw HttpError(RefusalCode::kBadToken, fmt::format("the token is wrong or missing; send the value of {}",
                                                        llm::KeyVariable(name_, *provider_, key_.kind())));
  }
  const std::optional<std::string> query = PassedQuery(request, *provider_);
  if (!match || !query || match->route->use == llm::Use::kUnwanted) {
    throw HttpError(RefusalCode::kEndpointNotAllowed,
                    fmt::format("only calls to a model{}, and the few others that docs/llm.md lists, pass",
                                policy_.project.empty() ? "" : " in the project " + policy_.project));
  }
  const llm::Route& route = *match->route;
  Admitted admitted;
  admitted.match = *match;
  if (route.dialect) co_await ReadBody(exchange, admitted);
  Outbound& outbound = admitted.outbound;
  outbound.origin = upstream_.origin;
  outbound.request.method = request.method;
  outbound.request.target = upstream_.path + match->path + *query;
  outbound.request.headers = PassedHeaders(request, *provider_, route.dialect, admitted.call.features);
  if (route.dialect) outbound.request.headers.Add("Content-Type", "application/json");
  Authorize(admitted.call);
  if (services_->authorizer.IsOn()) co_await AskAuthorizer(admitted);
  if (route.use != llm::Use::kFree) co_return co_await ForwardMetered(exchange, admitted);

  if (admitted.body) outbound.SetBody(std::move(*admitted.body).Edited({}), std::move(outbound.memory));
  CountRequest(false);
  ProviderReply reply;
  co_await Send(exchange, outbound, reply);
}

Task<> LlmDoor::Serve(Exchange& exchange, std::string_view path) {
  const Request& request = exchange.request();
  // Neither is worth reporting: Codex tries a WebSocket before HTTP, and Claude Code warms up a connection.
  if (request.headers.Count("upgrade") > 0 && request.method == "GET") {
    co_return co_await exchange.Respond(Reply::Text(426, "use HTTP, not a WebSocket"));
  }
  if (request.method == "HEAD") co_return co_await exchange.Respond(Reply::Text(404, "nothing to warm up"));

  const auto match = llm::MatchRoute(*provider_, policy_, request.method, path);
  RefusalCause cause;
  std::chrono::seconds retry_after{};
  try {
    co_return co_await Forward(exchange, match);
  } catch (const RateLimited& error) {
    cause = error.cause();
    retry_after = error.retry_after();
  } catch (const HttpError& error) {
    cause = error.cause();
  } catch (const llm::BadRequest& error) {
    cause.code = RefusalCode::kMalformedRequest;
    cause.reason = error.what();
  }
  if (!match || match->route->use != llm::Use::kUnwanted)
    services_->journal.Refused(name_, fmt::format("{} {}", request.method, path), cause);
  co_await exchange.Respond(ErrorReply(*provider_, cause, retry_after, request.headers.Get("user-agent")));
}

Task<> LlmDoor::Close() {
  for (MeteredCall* call : in_flight_) call->Charge();
  co_return;
}

}  // namespace cordon::gateway
