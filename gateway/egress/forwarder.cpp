#include "gateway/egress/forwarder.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/egress/request.h"

namespace cordon::gateway {
namespace {

constexpr int kMaxRedirects = 4;

// A redirect that the gateway follows itself.
class Redirected : public Error {
 public:
  explicit Redirected(Link to) : Error(Code::kConnectionFailed, "a redirect"), link(std::move(to)) {}
  Link link;
};

// gRPC's clients show only their own kind of status.
Reply RefusalReply(const Request& request, int status, const std::string& reason) {
  if (!Lowercase(request.headers.Get("content-type")).starts_with("application/grpc"))
    return Reply::Text(status, reason);
  constexpr std::string_view kPermissionDenied = "7";
  constexpr std::string_view kUnavailable = "14";
  return {200,
          {{"content-type", "application/grpc"},
           {"grpc-status", std::string(status < 500 ? kPermissionDenied : kUnavailable)},
           {"grpc-message", PercentEncoded("cordon: " + Printable(reason), " -._~:;,()/*[]")}}};
}

}  // namespace

// Notes the status, and stops at a redirect that the agent could not follow.
class Forwarder::ReplyWatch final : public ReplyFilter {
 public:
  ReplyWatch(const RuleEngine& engine, const Origin& origin, bool follows_redirects)
      : engine_(&engine), origin_(&origin), follows_redirects_(follows_redirects) {}

  int status() const { return status_; }

  void OnHead(Response& head) override {
    status_ = head.status;
    if (!follows_redirects_ || head.status / 100 != 3) return;
    const std::string location(head.headers.Get("location"));
    const auto link = Link::Parse(location.starts_with('/') && !location.starts_with("//")
                                      ? Url{*origin_}.ToString() + location
                                      : location);
    if (!link || !link->origin.tls || IsInternal(NormalHost(link->origin.host))) return;
    const Destination next{NormalHost(link->origin.host), link->origin.port};
    if (engine_->HasDoor(next)) return;
    const Decision decision = engine_->CheckDestination(next, NowMs());
    if (decision.verdict == Decision::Verdict::kRefuse &&
        decision.refusal.code == RefusalCode::kHostNotAllowed)
      throw Redirected(*link);
  }

 private:
  const RuleEngine* engine_;
  const Origin* origin_;
  bool follows_redirects_;
  int status_ = 0;
};

Origin DialTarget(Origin origin) {
  if (origin.host == kHostService) origin.host = "localhost";
  return origin;
}

void Forwarder::Report(const Destination& destination, const Request* request, const HttpError& error) const {
  RefusalCause cause = error.cause();
  if (cause.code == RefusalCode::kPrivateAddress) {
    cause.needs = NeedsOf(destination, RequestLineOf(request));
    cause.needs["private"] = "true";
  }
  const std::string subject =
      request ? fmt::format("{} {}{}", request->method, destination.ToString(), request->Path())
              : destination.ToString();
  services_->journal.Refused("egress", subject, std::move(cause));
}

Task<> Forwarder::Serve(Exchange& exchange, Origin connection) {
  Origin origin = connection;
  std::optional<Reply> refusal;
  try {
    origin = TakeOrigin(exchange.request(), connection);
    if (connection.tls && origin != connection) {
      throw HttpError(RefusalCode::kHostMismatch,
                      fmt::format("its Host is not {}, which its SNI named", connection.host));
    }
    co_return co_await Route(exchange, origin);
  } catch (const HttpError& error) {
    Report({origin.host, origin.port}, &exchange.request(), error);
    refusal =
        RefusalReply(exchange.request(), error.status(), fmt::format("{}: {}", origin.host, error.what()));
  }
  co_await exchange.Respond(std::move(*refusal));
}

Task<> Forwarder::Route(Exchange& exchange, const Origin& origin) {
  const Request& request = exchange.request();
  const auto claims =
      access_->engine().ClaimsOn({origin.host, origin.port}, *RequestLineOf(&request), NowMs());
  if (claims.empty()) co_return co_await Forward(exchange, origin);
  auto claim = std::ranges::find_if(
      claims, [&](const DoorTable::Claim& one) { return doors_->at(one.door).Recognizes(request); });
  if (claim == claims.end()) claim = claims.begin();
  co_await doors_->at(claim->door).Serve(exchange, claim->path);
}

Task<> Forwarder::Forward(Exchange& exchange, const Origin& origin) {
  const Request& request = exchange.request();
  const Destination destination{origin.host, origin.port};
  if (access_->Intercepts(destination) || access_->engine().HasDoor(destination)) RefuseOverrides(request);
  const Decision decision = co_await access_->Admit(destination, &request);
  const AllowRule& rule = decision.rule->rule;

  Outbound outbound{.origin = DialTarget(origin),
                    .request = request,
                    .secrets = access_->SecretsOf(origin.host),
                    .max_scope = decision.max_scope,
                    .is_egress = true};
  Headers& headers = outbound.request.headers = request.headers.EndToEnd();
  if (request.headers.Lists("upgrade", "websocket")) headers.AskForWebSocket();
  std::string advice;
  for (const LiveRule* live : decision.secrets) {
    const auto scheme = SwapPlaceholder(headers, live->rule, access_->CredentialOf(*live));
    if (scheme && !origin.tls && !outbound.origin.IsLoopback())
      throw HttpError(RefusalCode::kSecretNeedsTls, "its secret would go unencrypted; use https");
    if (scheme) advice = SchemeAdvice(live->rule, *scheme);
  }
  services_->journal.Write(Access{"request", origin.host, origin.port, "", request.method.substr(0, 32),
                                  std::string(request.Path().substr(0, 1024)), rule.origin});

  // With a query, the agent could use an open redirect to choose the next host.
  const bool follows = rule.follow_redirects && request.body_size == 0 && request.Query().empty() &&
                       (request.method == "GET" || request.method == "HEAD");
  ReplyWatch watch(access_->engine(), origin, follows);
  std::optional<Link> redirect;
  try {
    co_await access_->WhileInForce(decision, Relay(exchange, *services_, outbound, watch));
  } catch (const Redirected& redirected) {
    redirect = redirected.link;
  }
  if (redirect) {
    co_await access_->WhileInForce(
        decision, FollowRedirects(exchange, *redirect, rule.origin,
                                  services_->sent_secrets.Of(outbound.origin, outbound.secrets)));
  }
  if (watch.status() == 401 && !advice.empty())
    Report(destination, &request, HttpError(RefusalCode::kCredentialRejected, advice));
}

// The next host gets only the URL that the first one gave. That may hold a secret, which it may echo.
Task<> Forwarder::FollowRedirects(Exchange& exchange, Link link, std::string rule,
                                  std::vector<std::string> secrets) {
  for (int redirects = 0; redirects < kMaxRedirects; ++redirects) {
    Outbound outbound;
    outbound.origin = link.origin;
    outbound.request.method = exchange.request().method;
    outbound.request.target = link.target;
    outbound.request.headers.Add("User-Agent", "cordon");
    outbound.secrets = secrets;
    outbound.max_scope = Scope::kPublic;
    outbound.is_egress = true;
    co_await services_->authorizer.Require(Question::ForRequest(link.origin, outbound.request));
    services_->journal.Write(
        Access{"redirect", link.origin.host, link.origin.port, "", outbound.request.method, "", rule});
    try {
      ReplyWatch watch(access_->engine(), outbound.origin, true);
      co_return co_await Relay(exchange, *services_, outbound, watch);
    } catch (const Redirected& redirected) {
      link = redirected.link;
    }
  }
  throw UpstreamError(link.origin, "redirects without end");
}

}  // namespace cordon::gateway
