#include "server/api/server.h"

#include <sys/file.h>
#include <sys/socket.h>

#include <algorithm>

#include <boost/asio/this_coro.hpp>

#include "common/base/text.h"
#include "common/http/dialer.h"
#include "common/policy/guest.h"
#include "server/api/listener.h"
#include "server/api/proxy.h"
#include "server/api/requests.h"

namespace cordon::server {
namespace {

constexpr size_t kLargestJson = 4 * kMiB;
constexpr size_t kJsonOfOneKey = 32 * kMiB;
constexpr size_t kMostConnections = 4096;
// Those that have shown no key or token yet. With more, the oldest is closed.
constexpr size_t kMostStrangers = 512;
constexpr size_t kMostRequestsOfOneKey = 1024;
// For a whole head, however it trickles in. It is longer than clients keep an idle connection.
constexpr std::chrono::seconds kHeadLimit{75};
constexpr std::chrono::seconds kClientIdle{120};

// Takes part of one of a key's allowances, for as long as it lasts.
class Share : Immovable {
 public:
  Share(uint64_t& used, uint64_t most, const char* what, uint64_t amount = 1)
      : used_(&used), most_(most), what_(what) {
    Grow(amount);
  }
  ~Share() { *used_ -= amount_; }

  void Grow(uint64_t amount) {
    if (*used_ + amount > most_) Refuse(429, "this key has too many {} under way", what_);
    *used_ += amount;
    amount_ += amount;
  }

 private:
  uint64_t* used_;
  uint64_t most_;
  const char* what_;
  uint64_t amount_ = 0;
};

// The SDKs do not say how long it is.
Task<json::value> ReadJsonBody(Exchange& exchange, Share& memory) {
  const auto require_fit = [](uint64_t size) {
    if (size > kLargestJson) Refuse(413, "the body is larger than {}", FormatSize(kLargestJson));
  };
  require_fit(exchange.request().body_size.value_or(0));
  co_await exchange.AcceptBody();
  std::string text;
  while (!exchange.client().HasReadBody()) {
    const std::string_view piece = co_await exchange.client().ReadBody();
    require_fit(text.size() + piece.size());
    memory.Grow(piece.size());
    text += piece;
  }
  json::value body = ParseJson(text);
  if (!text.empty() && !body.is_object()) Refuse(400, "the body is not a JSON object");
  co_return body;
}

void CountTowardsRate(Tenant& tenant) {
  if (const auto now = Clock::now(); now - tenant.second >= std::chrono::seconds(1)) {
    tenant.second = now;
    tenant.requests_this_second = 0;
  }
  if (++tenant.requests_this_second > tenant.key.requests_per_second)
    Refuse(429, "this key may make {} a second", Count(tenant.key.requests_per_second, "request"));
}

Reply ErrorReply(const ApiError& error) {
  json::object body = {{"code", error.status()}, {"message", error.what()}};
  for (const auto& [name, value] : error.facts()) body[name] = value;
  Reply reply = JsonReply(error.status(), body);
  if (error.status() == 429) reply.headers.Add("Retry-After", "1");
  return reply;
}

// Null if none matches.
const ApiRoute* FindRoute(const Request& request, std::vector<std::string>& words) {
  for (const auto routes : {SandboxRoutes(), TemplateRoutes(), VolumeRoutes(), CordonRoutes()}) {
    for (const ApiRoute& route : routes) {
      auto matched = MatchRoute(route.pattern, request);
      if (!matched) continue;
      words = std::move(*matched);
      return &route;
    }
  }
  return nullptr;
}

class Server : Immovable {
 public:
  Server(const Executor& executor, const Instance& instance, const client::Environment& environment,
         const ServerOptions& options)
      : executor_(executor),
        environment_(&environment),
        listener_(options.listen, options.certificate, options.private_key),
        service_(executor, instance, environment, options.state) {
    service_.domain = listener_.Authority(options.domain);
    service_.has_tls = listener_.has_tls();
  }

  std::string Url() const { return listener_.Url(); }

  Task<> Accept() {
    while (true) {
      co_await client::WhenReadable(listener_.fd());
      Fd socket(accept4(listener_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        SendAtOnce(*socket);
        Detach(executor_, ServeConnection(Stream(executor_, std::move(socket), kClientIdle)));
      } else if (errno != EAGAIN) {
        co_await Sleep(std::chrono::milliseconds(20));  // Descriptors may have run out.
      }
    }
  }

  Task<> Tend() {
    std::string last_failure;
    while (true) {
      try {
        service_.builds.ForgetOld();
        co_await service_.sandboxes.Tend(service_.keys);
        co_await service_.templates.RemoveOrphans(service_.keys);
        co_await service_.volumes.RemoveOrphans(service_.keys);
        last_failure.clear();
      } catch (const std::exception& error) {
        if (std::exchange(last_failure, error.what()) != error.what()) environment_->Notify(error.what());
      }
      co_await Sleep(std::chrono::seconds(2));
    }
  }

 private:
  struct Peer {
    HttpConnection http;
    bool is_known = false;
    TenantPtr tenant;   // Of its latest request.
    std::string port;   // ID:PORT, if that was for a sandbox.
    uint64_t rest = 0;  // Its place in resting_.
  };

  Task<> ServeConnection(Stream stream) {
    Peer peer{HttpConnection(stream)};
    if (strangers_.size() >= kMostStrangers) {
      shutdown(strangers_.front()->http.stream().fd(), SHUT_RDWR);
      strangers_.pop_front();
    }
    // No key can crowd the others out with connections that it is not using.
    if (connections_ >= kMostConnections - kMostStrangers && !resting_.empty())
      shutdown(resting_.extract(resting_.begin()).mapped()->http.stream().fd(), SHUT_RDWR);
    strangers_.push_back(&peer);
    ++connections_;
    const OnExit closed([&] {
      --connections_;
      resting_.erase(peer.rest);
      if (!peer.is_known) strangers_.remove(&peer);
    });
    try {
      if (listener_.has_tls()) co_await stream.StartTls(listener_.NewSession());
      for (bool is_open = true; is_open;) is_open = co_await ServeRequest(peer);
    } catch (const std::exception&) {
      // Where a close ends a body, one that was cut short would look whole.
      if (!peer.http.KeepsAlive()) stream.Abort();
    }
  }

  Task<bool> ServeRequest(Peer& peer) {
    auto request = co_await Within(kHeadLimit, peer.http.ReadRequest());
    if (!request || !*request) co_return false;
    Exchange exchange(peer.http, std::move(**request));
    const auto began = Clock::now();
    peer.tenant.reset();
    peer.port.clear();
    std::optional<ApiError> refusal;
    const OnExit log([&] { BestEffort([&] { Log(exchange, peer, began); }); });
    try {
      if (connections_ > kMostConnections) Refuse(429, "the server has too many connections");
      co_await Answer(peer, exchange);
    } catch (const std::exception& error) {
      if (exchange.status() != 0) throw;
      refusal = ApiError::Of(error);
      if (refusal->status() == 500) environment_->Notify(error.what());
    }
    if (refusal) co_await exchange.Respond(ErrorReply(*refusal));
    const bool is_whole = co_await exchange.Finish();
    peer.http.stream().SetIdleLimit(kClientIdle);
    if (peer.tenant) resting_[peer.rest = ++rests_] = &peer;
    co_return peer.http.KeepsAlive() && is_whole&& connections_ <= kMostConnections;
  }

  void Recognise(Peer& peer, TenantPtr tenant) {
    peer.tenant = std::move(tenant);
    resting_.erase(peer.rest);
    if (!std::exchange(peer.is_known, true)) strangers_.remove(&peer);
    peer.http.stream().SetIdleLimit(std::chrono::hours(24));  // Its key's own limits hold from here.
  }

  Task<> Answer(Peer& peer, Exchange& exchange) {
    const Request& request = exchange.request();
    if (!request.target.starts_with('/')) Refuse(400, "this is no proxy");
    if (const auto target = AdmitToSandbox(service_, request)) {
      Recognise(peer, target->tenant);
      peer.port = fmt::format("{}:{}", target->sandbox->record.id, target->port);
      const bool is_visit = target->port != guest::kEnvdPort && target->port != guest::kInterpreterPort;
      const Share share(is_visit ? peer.tenant->visits_in_flight : peer.tenant->requests_in_flight,
                        kMostRequestsOfOneKey, "requests");
      co_await Forward(service_, exchange, *target);
    } else if (request.Path() == "/health") {
      co_await exchange.Respond(JsonReply(204, nullptr));
    } else {
      co_await AnswerApi(peer, exchange);
    }
  }

  Task<> AnswerApi(Peer& peer, Exchange& exchange) {
    const Headers& headers = exchange.request().headers;
    if (headers.Count("origin") > 0) Refuse(403, "the API takes no request from a page in a browser");
    ApiCall call{service_, exchange};
    call.query = ParseQuery(exchange.request().Query());
    const ApiRoute* route = FindRoute(exchange.request(), call.parameters);
    call.tenant = route && route->identify
                      ? route->identify(call)
                      : service_.keys.Authenticate(headers.Count("x-api-key") > 0 ? headers.Get("x-api-key")
                                                                                  : BearerOf(headers));
    if (!call.tenant)
      Refuse(401, "the API key or the token is missing or wrong; `cordon key create` makes a key");
    Recognise(peer, call.tenant);
    CountTowardsRate(*call.tenant);
    const Share share(call.tenant->requests_in_flight, kMostRequestsOfOneKey, "requests");
    if (!route) {
      Refuse(501, "Cordon does not serve {} {}", exchange.request().method,
             exchange.request().Path().substr(0, 200));
    }
    Share memory(call.tenant->json_bytes_in_flight, kJsonOfOneKey, "large requests", 0);
    if (route->body == Body::kJson) call.body = co_await ReadJsonBody(exchange, memory);
    co_await route->handle(call);
  }

  // With no query, header or host, as each may hold a token. The path of a port is the tenant's own business.
  void Log(const Exchange& exchange, const Peer& peer, Clock::time_point began) {
    const Request& request = exchange.request();
    const TenantPtr& tenant = peer.tenant;
    if (tenant) ++service_.answers[{tenant->key.id, exchange.status()}];
    if (!peer.port.empty() && exchange.status() < 400) return;
    const std::string_view place = peer.port.empty() ? request.Path().substr(0, 200) : peer.port;
    environment_->Notify(fmt::format("{} {} {} {} {}ms", tenant ? tenant->key.name : "-", request.method,
                                     tenant ? place : "-", exchange.status(),
                                     (Clock::now() - began) / std::chrono::milliseconds(1)));
  }

  Executor executor_;
  const client::Environment* environment_;
  Listener listener_;
  Service service_;
  size_t connections_ = 0;
  std::list<Peer*> strangers_;
  std::map<uint64_t, Peer*> resting_;  // Known ones between two requests, the longest first.
  uint64_t rests_ = 0;
};

}  // namespace

Task<> Serve(Instance instance, const client::Environment& environment, ServerOptions options) {
  MakeFolder(options.state, 0700);
  const Fd lock = Open(options.state / "lock", O_RDONLY | O_CREAT, 0600);
  if (!TryLock(*lock, LOCK_EX, After(std::chrono::seconds(2))))
    Fail(Code::kConflict, "another server is using {}", options.state.native());
  Server server(co_await asio::this_coro::executor, instance, environment, options);
  options.on_ready(server.Url());
  co_await Race(server.Accept(), server.Tend());
}

}  // namespace cordon::server
