#include "gateway/egress/door.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/http/tunnel.h"
#include "gateway/core/relay.h"
#include "gateway/core/server.h"
#include "gateway/egress/hello.h"
#include "gateway/egress/request.h"

namespace cordon::gateway {
namespace {

// If the client sends nothing for this long, assume a protocol in which the server speaks first.
constexpr std::chrono::milliseconds kClientHelloWait{100};

bool IsWebPort(uint16_t port) { return port == 80 || port == 443; }

// Leaves the client's bytes unread.
Task<Hello> PeekHello(Stream& client, std::chrono::milliseconds timeout) {
  co_await Race(client.AwaitReadable(), Sleep(timeout));
  // Unread bytes keep the socket readable, so the rest can only be polled for.
  for (auto deadline = Clock::now() + timeout;;) {
    const std::string bytes = client.Peek(limits::kHelloBytes);
    Hello hello = ReadHello(bytes);
    if (bytes.starts_with('\x16')) deadline += limits::kDial - std::exchange(timeout, limits::kDial);
    if (hello.kind != Hello::Kind::kIncomplete || bytes.empty() || Clock::now() > deadline ||
        client.HasHungUp())
      co_return hello;
    co_await Sleep(std::chrono::milliseconds(2));
  }
}

// Checks that a hello sent after the tunnel opened names the host that was allowed.
PieceFilter LateHelloCheck(const std::string& host) {
  return [host, seen = std::string(), done = false](std::string_view piece) mutable {
    if (done) return piece;
    const Hello hello = ReadHello(seen += piece);
    const bool is_other = hello.kind == Hello::Kind::kTls && !hello.server_name.empty() &&
                          NormalHost(hello.server_name) != host;
    if (is_other || hello.kind == Hello::Kind::kMalformed)
      throw HttpError(RefusalCode::kHostMismatch, "its TLS hello came late, and is for another host");
    if (hello.kind == Hello::Kind::kHttp) {
      const std::string head = Lowercase(seen.substr(0, seen.find("\r\n\r\n"))) + "\r\n";
      const bool is_same =
          head.contains("\r\nhost: " + host + ":") || head.contains("\r\nhost: " + host + "\r");
      if (!is_same)
        throw HttpError(RefusalCode::kHostMismatch, "its request came late, and is for another host");
    }
    done = hello.kind != Hello::Kind::kIncomplete;
    return piece;
  };
}

Origin DialTarget(Origin origin) {
  if (origin.host == kHostService) origin.host = "localhost";
  return origin;
}

std::string PeerAddress(const Stream& stream) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  std::array<char, NI_MAXHOST> text{};
  getpeername(stream.fd(), reinterpret_cast<sockaddr*>(&peer), &size);
  if (peer.ss_family != AF_UNIX) {
    getnameinfo(reinterpret_cast<sockaddr*>(&peer), size, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
  }
  return text.data();
}

}  // namespace

EgressDoor::EgressDoor(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets,
                       Services& services)
    : subnet_(setup.lease.subnet),
      services_(&services),
      access_(executor, setup.policy, secrets.allow, services.journal),
      resolver_(setup, access_, services.journal) {
  std::vector<std::string> intercepted;
  for (const AllowRule& rule : setup.policy.allow) {
    if (rule.Intercepts()) intercepted.push_back(rule.host);
  }
  if (!intercepted.empty()) authority_.emplace(intercepted);
}

void EgressDoor::Report(const Destination& destination, const Request* request,
                        const HttpError& error) const {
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

Task<> EgressDoor::ServeSteered(Stream client) {
  sockaddr_in local{};
  socklen_t size = sizeof local;
  Check(getsockname(client.fd(), reinterpret_cast<sockaddr*>(&local), &size),
        "read where a connection was going");
  const Ipv4 address = ntohl(local.sin_addr.s_addr);
  if (address == subnet_.Gateway()) return resolver_.ServeStream(std::move(client));
  return ServeConnection(std::move(client), {resolver_.book().NameAt(address), ntohs(local.sin_port)});
}

Task<> EgressDoor::ServeConnection(Stream client, Destination destination) {
  try {
    co_return co_await Route(client, destination);
  } catch (const HttpError& refusal) {
    Report(destination, nullptr, refusal);
  }
  client.Abort();
}

// The SNI or Host decides the destination. Without either, the address that the client dialled decides.
Task<> EgressDoor::Route(Stream client, Destination& destination) {
  using Kind = Hello::Kind;
  const uint16_t port = *destination.port;
  const bool is_named = !destination.host.empty();
  if (is_named && !IsWebPort(port)) access_.CheckDestination(destination);
  const bool must_speak = !is_named || access_.Intercepts(destination);
  // An internal name leads to one service, so the SNI or Host does not matter.
  if (IsInternal(destination.host) && !must_speak) co_return co_await TunnelTo(client, destination, true);

  const std::chrono::milliseconds timeout =
      must_speak || port == 80 ? std::chrono::milliseconds(limits::kDial) : kClientHelloWait;
  const Hello hello = co_await PeekHello(client, timeout);
  if (hello.kind == Kind::kIncomplete && client.HasHungUp() && client.Peek(1).empty() &&
      (must_speak || port == 80))
    co_return;
  Origin connection{false, destination.host, port};
  if (hello.kind == Kind::kHttp || (port == 80 && hello.kind != Kind::kTls))
    co_return co_await ServeRequests(client, connection);
  if (hello.kind == Kind::kMalformed)
    throw HttpError(RefusalCode::kUnreadableConnection, "its TLS hello cannot be read");
  if (!hello.server_name.empty()) destination.host = NormalHost(hello.server_name);
  if (destination.host.empty()) {
    throw HttpError(RefusalCode::kInvalidHost,
                    "it is for an address that stands for no name, and gives no SNI or Host");
  }

  access_.CheckDestination(destination);
  if (!access_.Intercepts(destination))
    co_return co_await TunnelTo(client, destination, hello.kind != Kind::kIncomplete);
  if (hello.kind != Kind::kTls) {
    throw HttpError(RefusalCode::kInterceptionFailed,
                    "its rule has methods, paths or a secret, so only HTTP and HTTPS pass");
  }
  connection.tls = true;
  connection.host = destination.host;
  try {
    co_await client.StartTls(authority_->NewServerSession(destination.host));
  } catch (const Error& error) {
    throw HttpError(RefusalCode::kInterceptionFailed,
                    fmt::format("its rule needs interception, for which the client must speak HTTP/1.1 and "
                                "trust $SSL_CERT_FILE ({})",
                                error.what()));
  }
  co_await ServeRequests(client, connection);
}

Task<> EgressDoor::TunnelTo(Stream client, const Destination& destination, bool hello_is_read) {
  const Decision decision = co_await access_.Admit(destination, nullptr);
  const Origin origin = DialTarget({false, destination.host, *destination.port});
  Stream server = co_await FromUpstream(origin, services_->dialer.Open(origin, decision.max_scope));
  services_->journal.Write(Access{.kind = "connection",
                                  .host = destination.host,
                                  .port = origin.port,
                                  .address = PeerAddress(server),
                                  .rule = decision.rule->rule.origin});
  const PieceFilter check = hello_is_read ? PieceFilter() : LateHelloCheck(destination.host);
  const PieceFilter none;
  const OnExit cut([&] {
    if (!decision.rule->IsInForce(NowMs())) server.Abort();
  });
  co_await access_.WhileInForce(decision, Tunnel(client, server, check, none));
}

Task<> EgressDoor::ServeRequests(Stream client, Origin connection) {
  return ServeHttp(std::move(client), [this, connection = std::move(connection)](Exchange& exchange) {
    return ServeRequest(exchange, connection);
  });
}

Task<> EgressDoor::ServeRequest(Exchange& exchange, Origin connection) {
  Origin origin = connection;
  std::optional<Reply> refusal;
  try {
    origin = TakeOrigin(exchange.request(), connection);
    if (connection.tls && origin != connection) {
      throw HttpError(RefusalCode::kHostMismatch,
                      fmt::format("its Host is not {}, which its SNI named", connection.host));
    }
    co_return co_await Forward(exchange, origin);
  } catch (const HttpError& error) {
    Report({origin.host, origin.port}, &exchange.request(), error);
    refusal = Reply::Text(error.status(), fmt::format("{}: {}", origin.host, error.what()));
  }
  co_await exchange.Respond(std::move(*refusal));
}

Task<> EgressDoor::Forward(Exchange& exchange, const Origin& origin) {
  const Request& request = exchange.request();
  const Destination destination{origin.host, origin.port};
  if (access_.Intercepts(destination)) RefuseOverrides(request);
  const Decision decision = co_await access_.Admit(destination, &request);

  Outbound outbound{.origin = DialTarget(origin),
                    .request = request,
                    .secrets = access_.SecretsOf(origin.host),
                    .max_scope = decision.max_scope,
                    .is_egress = true};
  Headers& headers = outbound.request.headers = request.headers.EndToEnd();
  if (request.headers.Lists("upgrade", "websocket")) headers.AskForWebSocket();
  for (const LiveRule* live : decision.secrets) {
    const auto credential = SwapPlaceholder(headers, live->rule.header, access_.CredentialOf(*live));
    if (credential && !origin.tls && !outbound.origin.IsLoopback())
      throw HttpError(RefusalCode::kSecretNeedsTls, "its secret would go unencrypted; use https");
    if (credential) outbound.secrets.push_back(*credential);
  }
  services_->journal.Write(Access{"request", origin.host, origin.port, "", request.method.substr(0, 32),
                                  std::string(request.Path().substr(0, 1024)), decision.rule->rule.origin});
  ReplyFilter unchanged;
  co_await access_.WhileInForce(decision, Relay(exchange, services_->dialer, outbound, unchanged));
}

Task<> EgressDoor::ServeProxy(Exchange& exchange) {
  const Origin unknown{false, "", 80};
  if (exchange.request().method != "CONNECT") co_return co_await ServeRequest(exchange, unknown);

  const Origin target = Origin::Parse(exchange.request().target, true).value_or(unknown);
  const Destination destination{NormalHost(target.host), target.port};
  Reply reply;
  try {
    access_.CheckDestination(destination);
    if (exchange.client().HasUnreadBytes())
      throw HttpError(RefusalCode::kUnreadableConnection, "it sent data before the answer to its CONNECT");
  } catch (const HttpError& refusal) {
    Report(destination, nullptr, refusal);
    reply = Reply::Text(403, fmt::format("{}: {}", destination.ToString(), refusal.what()));
  }
  if (reply.status != 200) co_return co_await exchange.Respond(std::move(reply));
  Stream client = exchange.TakeOver();
  co_await client.Write("HTTP/1.1 200 Connection established\r\n\r\n");
  co_await ServeConnection(client, destination);
}

}  // namespace cordon::gateway
