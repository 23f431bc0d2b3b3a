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
#include "server/api/routing.h"
#include "server/api/upkeep.h"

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
// A drained node still passes requests on, until a load balancer has noticed and those under way have ended.
constexpr std::chrono::seconds kShortestLinger{5};
constexpr std::chrono::seconds kLongestLinger{30};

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

// Each node of a cluster allows its part of the rate.
void CountTowardsRate(Tenant& tenant, size_t nodes) {
  if (const auto now = Clock::now(); now - tenant.second >= std::chrono::seconds(1)) {
    tenant.second = now;
    tenant.requests_this_second = 0;
  }
  const uint64_t most = std::max<uint64_t>(tenant.key.requests_per_second / nodes, 1);
  if (++tenant.requests_this_second > most)
    Refuse(429, "this key may make {} a second{}", Count(most, "request"), nodes > 1 ? " of each node" : "");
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

// The sandbox or build that a call is about, if any.
std::string SubjectOf(const ApiRoute& route, const ApiCall& call) {
  if (route.pattern.contains("/sandboxes/*")) return call.parameters.at(0);
  if (route.pattern.contains("/builds/*")) return call.parameters.at(1);
  return route.pattern.ends_with(" /mcp") ? std::string(call.exchange.request().headers.Get("mcp-session-id"))
                                          : "";
}

Task<> Handle(const ApiRoute& route, ApiCall& call) {
  if (route.pattern.contains("/templates") || route.pattern.contains("/snapshots"))
    co_await call.service.templates.Reload();
  co_await route.handle(call);
}

std::optional<ListeningSocket> ListenForNodes(const ServerOptions& options) {
  if (options.shared.empty()) return std::nullopt;
  std::optional<ListeningSocket> socket(std::in_place, options.node_listen, "--node-listen");
  if (socket->IsOnEveryAddress())
    Fail("--node-listen is also where the other nodes reach this one, so give this host's own address");
  return socket;
}

class Server : Immovable {
 public:
  Server(const Executor& executor, const Instance& instance, const client::Environment& environment,
         const ServerOptions& options)
      : executor_(executor),
        environment_(&environment),
        listener_(options.listen, options.certificate, options.private_key),
        for_nodes_(ListenForNodes(options)),
        service_(executor, instance, environment, options.state,
                 for_nodes_
                     ? std::optional(ClusterOptions{options.shared, for_nodes_->address, for_nodes_->port})
                     : std::nullopt) {
    service_.domain = listener_.Authority(options.domain);
    service_.has_tls = listener_.has_tls();
  }

  Task<> Run(const ServerOptions& options) {
    if (!service_.cluster) {
      options.on_ready(listener_.Url(options.domain));
      return Race(Accept(listener_.fd(), false), KeepUp(service_));
    }
    return client::Both(client::Both(Accept(*for_nodes_->fd, true), KeepUp(service_)),
                        ServeUntilDrained(options));
  }

 private:
  struct Peer {
    HttpConnection http;
    bool is_node = false;
    bool is_known = false;
    TenantPtr tenant;   // Of its latest request.
    std::string port;   // ID:PORT, if that was for a sandbox.
    uint64_t rest = 0;  // Its place in resting_.
  };

  Task<> Accept(int listener, bool is_for_nodes) {
    while (true) {
      co_await client::WhenReadable(listener);
      Fd socket(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        SendAtOnce(*socket);
        Detach(executor_, ServeConnection(Stream(executor_, std::move(socket), kClientIdle), is_for_nodes));
      } else if (errno != EAGAIN) {
        co_await Sleep(std::chrono::milliseconds(20));  // Descriptors may have run out.
      }
    }
  }

  Task<> ServeUntilDrained(const ServerOptions& options) {
    Cluster& cluster = *service_.cluster;
    co_await cluster.Sync();
    options.on_ready(listener_.Url(options.domain));
    Detach(executor_, Accept(listener_.fd(), false));
    co_await client::WhenReadable(options.drain_signal);

    const auto began = Clock::now();
    environment_->Notify("draining this node");
    cluster.BeginLeaving();
    co_await cluster.TryToSync();
    co_await service_.sandboxes.Drain();
    for (const auto deadline = After(kLongestLinger);
         Clock::now() < deadline && (requests_ > 0 || Clock::now() < began + kShortestLinger);) {
      co_await Sleep(std::chrono::milliseconds(50));
    }
    co_await cluster.Leave();
    options.on_drained();
  }

  Task<> ServeConnection(Stream stream, bool is_node) {
    Peer peer{HttpConnection(stream), is_node};
    std::list<Peer*>& strangers = StrangersLike(peer);
    if (strangers.size() >= kMostStrangers) {
      shutdown(strangers.front()->http.stream().fd(), SHUT_RDWR);
      strangers.pop_front();
    }
    // No key can crowd the others out with connections that it is not using.
    if (connections_ >= kMostConnections - kMostStrangers && !resting_.empty())
      shutdown(resting_.extract(resting_.begin()).mapped()->http.stream().fd(), SHUT_RDWR);
    strangers.push_back(&peer);
    ++connections_;
    const OnExit closed([&] {
      --connections_;
      resting_.erase(peer.rest);
      if (!peer.is_known) strangers.remove(&peer);
    });
    try {
      if (is_node) {
        co_await stream.StartTls(service_.cluster->peers().NewSession());
        Recognise(peer, nullptr);
      } else if (listener_.has_tls()) {
        co_await stream.StartTls(listener_.NewSession());
      }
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
    ++requests_;
    const OnExit log([&] {
      --requests_;
      BestEffort([&] { Log(exchange, peer, began); });
    });
    if (IsLeaving()) exchange.CloseAfterResponse();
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

  // Each port has its own, so that a crowd at the public one cannot cut the nodes off from each other.
  std::list<Peer*>& StrangersLike(const Peer& peer) { return peer.is_node ? strange_nodes_ : strangers_; }

  bool IsLeaving() const { return service_.cluster && service_.cluster->is_leaving(); }

  static RoutedRequest ToRoute(const Peer& peer, Exchange& exchange, std::string subject) {
    return {exchange, peer.tenant, peer.is_node ? Forwarding::Of(exchange.request()) : Forwarding(),
            std::move(subject)};
  }

  void Recognise(Peer& peer, TenantPtr tenant) {
    peer.tenant = std::move(tenant);
    resting_.erase(peer.rest);
    if (!std::exchange(peer.is_known, true)) StrangersLike(peer).remove(&peer);
    peer.http.stream().SetIdleLimit(std::chrono::hours(24));  // Its key's own limits hold from here.
  }

  Task<> Answer(Peer& peer, Exchange& exchange) {
    const Request& request = exchange.request();
    if (!request.target.starts_with('/')) Refuse(400, "this is no proxy");
    const std::optional<ProxyTarget> target = co_await AdmitToSandbox(service_, request);
    if (target) {
      const PortAddress& address = target->address;
      Recognise(peer, target->tenant);
      peer.port = fmt::format("{}:{}", address.sandbox, address.port);
      const bool is_visit = address.port != guest::kEnvdPort && address.port != guest::kInterpreterPort;
      const Share share(is_visit ? peer.tenant->visits_in_flight : peer.tenant->requests_in_flight,
                        kMostRequestsOfOneKey, "requests");
      const std::function<Task<>()> forward = [&] { return Forward(service_, exchange, *target); };
      co_await Route(service_, ToRoute(peer, exchange, address.sandbox), forward);
    } else if (request.Path() == "/health") {
      if (IsLeaving()) Refuse(503, "this node is being drained");
      co_await exchange.Respond(JsonReply(204, nullptr));
    } else {
      co_await AnswerApi(peer, exchange);
    }
  }

  Task<> AnswerApi(Peer& peer, Exchange& exchange) {
    const Headers& headers = exchange.request().headers;
    if (headers.Count("origin") > 0) Refuse(403, "the API takes no request from a page in a browser");
    ApiCall call{service_, exchange};
    call.is_from_node = peer.is_node;
    call.query = ParseQuery(exchange.request().Query());
    const ApiRoute* route = FindRoute(exchange.request(), call.parameters);
    call.tenant = route && route->identify
                      ? route->identify(call)
                      : service_.keys.Authenticate(headers.Count("x-api-key") > 0 ? headers.Get("x-api-key")
                                                                                  : BearerOf(headers));
    if (!call.tenant)
      Refuse(401, "the API key or the token is missing or wrong; `cordon key create` makes a key");
    Recognise(peer, call.tenant);
    if (!peer.is_node)
      CountTowardsRate(*call.tenant, service_.cluster ? service_.cluster->CountReachable() : 1);
    const Share share(call.tenant->requests_in_flight, kMostRequestsOfOneKey, "requests");
    if (!route) {
      Refuse(501, "Cordon does not serve {} {}", exchange.request().method,
             exchange.request().Path().substr(0, 200));
    }
    Share memory(call.tenant->json_bytes_in_flight, kJsonOfOneKey, "large requests", 0);
    if (route->body == Body::kJson) call.body = co_await ReadJsonBody(exchange, memory);
    RoutedRequest routed = ToRoute(peer, exchange, SubjectOf(*route, call));
    if (service_.cluster && route->body == Body::kJson)
      routed.body = call.body.is_null() ? "" : ToJson(call.body);
    const std::function<Task<>()> handle = [&] { return Handle(*route, call); };
    co_await Route(service_, std::move(routed), handle);
  }

  // With no query, header or host, as each may hold a token. The path of a port is the tenant's own business.
  void Log(const Exchange& exchange, const Peer& peer, Clock::time_point began) {
    const Request& request = exchange.request();
    const TenantPtr& tenant = peer.tenant;
    if (!tenant && request.Path() == "/health") return;
    if (tenant && !peer.is_node) ++service_.answers[{tenant->key.id, exchange.status()}];
    if (!peer.port.empty() && exchange.status() < 400) return;
    const std::string_view place = peer.port.empty() ? request.Path().substr(0, 200) : peer.port;
    environment_->Notify(fmt::format("{} {} {} {} {}ms", tenant ? tenant->key.name : "-", request.method,
                                     tenant ? place : "-", exchange.status(),
                                     (Clock::now() - began) / std::chrono::milliseconds(1)));
  }

  Executor executor_;
  const client::Environment* environment_;
  Listener listener_;
  std::optional<ListeningSocket> for_nodes_;
  Service service_;
  size_t requests_ = 0;
  size_t connections_ = 0;
  std::list<Peer*> strangers_;
  std::list<Peer*> strange_nodes_;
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
  co_await server.Run(options);
}

}  // namespace cordon::server
