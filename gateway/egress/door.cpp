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

// After this, the server is taken to be the one that speaks first.
constexpr std::chrono::milliseconds kFirstWord{100};

bool IsWebPort(uint16_t port) { return port == 80 || port == 443; }

// Takes nothing off the stream.
Task<Hello> PeekHello(Stream& client, std::chrono::milliseconds patience) {
  co_await Race(client.AwaitReadable(), Sleep(patience));
  // Unread bytes keep the socket readable, so the rest can only be polled for.
  for (auto deadline = Clock::now() + patience;;) {
    const std::string bytes = client.Peek(limits::kHelloBytes);
    Hello hello = ReadHello(bytes);
    if (bytes.starts_with('\x16')) deadline += limits::kDial - std::exchange(patience, limits::kDial);
    if (hello.kind != Hello::Kind::kIncomplete || bytes.empty() || Clock::now() > deadline ||
        client.HasHungUp())
      co_return hello;
    co_await Sleep(std::chrono::milliseconds(2));
  }
}

// A client that waited for the connection to be made must not then name another host.
PieceFilter LateHelloCheck(const std::string& host) {
  return [host, seen = std::string(), done = false](std::string_view piece) mutable {
    if (done) return piece;
    const Hello hello = ReadHello(seen += piece);
    const bool is_other = hello.kind == Hello::Kind::kTls && !hello.server_name.empty() &&
                          NormalHost(hello.server_name) != host;
    if (is_other || hello.kind == Hello::Kind::kMalformed)
      throw Forbidden("its TLS hello came late, and is for another host");
    if (hello.kind == Hello::Kind::kHttp) {
      const std::string head = Lowercase(seen.substr(0, seen.find("\r\n\r\n"))) + "\r\n";
      const bool is_same =
          head.contains("\r\nhost: " + host + ":") || head.contains("\r\nhost: " + host + "\r");
      if (!is_same) throw Forbidden("its request came late, and is for another host");
    }
    done = hello.kind != Hello::Kind::kIncomplete;
    return piece;
  };
}

Origin Dialled(Origin origin) {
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
      passes_(executor, setup.policy, secrets.allow, services.journal),
      resolver_(setup, passes_, services.journal) {
  std::vector<std::string> intercepted;
  for (const AllowRule& rule : setup.policy.allow) {
    if (rule.Intercepts()) intercepted.push_back(rule.host);
  }
  if (!intercepted.empty()) authority_.emplace(intercepted);
}

void EgressDoor::Report(const Destination& destination, const Request* request,
                        const std::exception& error) const {
  Needs needs;
  if (const auto* forbidden = dynamic_cast<const Forbidden*>(&error)) needs = forbidden->needs();
  if (const auto* address = dynamic_cast<const AddressRefused*>(&error); address && address->is_private()) {
    needs = NeedsOf(destination, request);
    needs["private"] = "true";
  }
  const std::string subject =
      request ? fmt::format("{} {}{}", request->method, destination.ToString(), request->Path())
              : destination.ToString();
  services_->journal.Refused("egress", subject, error.what(), std::move(needs));
}

Task<> EgressDoor::ServeSteered(Stream client) {
  sockaddr_in local{};
  socklen_t size = sizeof local;
  Check(getsockname(client.fd(), reinterpret_cast<sockaddr*>(&local), &size),
        "read where a connection was going");
  const Ipv4 address = ntohl(local.sin_addr.s_addr);
  if (address == subnet_.Gateway()) return resolver_.ServeStream(std::move(client));
  return Carry(std::move(client), {resolver_.book().NameAt(address), ntohs(local.sin_port)});
}

Task<> EgressDoor::Carry(Stream client, Destination destination) {
  try {
    co_return co_await Route(client, destination);
  } catch (const HttpError& refusal) {
    Report(destination, nullptr, refusal);
  } catch (const UpstreamError& failure) {
    Report(destination, nullptr, failure);
  }
  client.Abort();
}

// What the client names decides where it goes. Only if it names nothing does the address that it dialled.
Task<> EgressDoor::Route(Stream client, Destination& destination) {
  using Kind = Hello::Kind;
  const uint16_t port = *destination.port;
  const bool is_named = !destination.host.empty();
  if (is_named && !IsWebPort(port)) passes_.Screen(destination);
  const bool must_speak = !is_named || passes_.Intercepts(destination);
  // One service is behind such a name, whatever it is called.
  if (IsInternal(destination.host) && !must_speak) co_return co_await TunnelTo(client, destination, true);

  const std::chrono::milliseconds patience =
      must_speak || port == 80 ? std::chrono::milliseconds(limits::kDial) : kFirstWord;
  const Hello hello = co_await PeekHello(client, patience);
  if (hello.kind == Kind::kIncomplete && client.HasHungUp() && client.Peek(1).empty() &&
      (must_speak || port == 80))
    co_return;
  Origin connection{false, destination.host, port};
  if (hello.kind == Kind::kHttp || (port == 80 && hello.kind != Kind::kTls))
    co_return co_await ServeRequests(client, connection);
  if (hello.kind == Kind::kMalformed) throw Forbidden("its TLS hello cannot be read");
  if (!hello.server_name.empty()) destination.host = NormalHost(hello.server_name);
  if (destination.host.empty())
    throw Forbidden("it is for an address that stands for no name, and gives no SNI or Host");

  passes_.Screen(destination);
  if (!passes_.Intercepts(destination))
    co_return co_await TunnelTo(client, destination, hello.kind != Kind::kIncomplete);
  if (hello.kind != Kind::kTls)
    throw Forbidden("its rule has methods, paths or a secret, so only HTTP and HTTPS pass");
  connection.tls = true;
  connection.host = destination.host;
  try {
    co_await client.StartTls(authority_->Impersonate(destination.host));
  } catch (const Error& error) {
    throw Forbidden(fmt::format(
        "its rule needs interception, for which the client must speak HTTP/1.1 and trust $SSL_CERT_FILE ({})",
        error.what()));
  }
  co_await ServeRequests(client, connection);
}

Task<> EgressDoor::TunnelTo(Stream client, const Destination& destination, bool hello_is_read) {
  const Pass pass = co_await passes_.Admit(destination, nullptr);
  const Origin origin = Dialled({false, destination.host, *destination.port});
  Stream server = co_await FromUpstream(origin, services_->dialer.Open(origin, pass.nearest));
  services_->journal.Write(Access{.kind = "connection",
                                  .host = destination.host,
                                  .port = origin.port,
                                  .address = PeerAddress(server),
                                  .rule = pass.term->rule.origin});
  const PieceFilter check = hello_is_read ? PieceFilter() : LateHelloCheck(destination.host);
  const PieceFilter none;
  const OnExit cut([&] {
    if (!pass.term->IsInForce()) server.Abort();
  });
  co_await passes_.While(pass, Tunnel(client, server, check, none));
}

Task<> EgressDoor::ServeRequests(Stream client, Origin connection) {
  return ServeHttp(std::move(client), [this, connection = std::move(connection)](Exchange& exchange) {
    return ServeRequest(exchange, connection);
  });
}

Task<> EgressDoor::ServeRequest(Exchange& exchange, Origin connection) {
  Origin origin = connection;
  std::optional<Reply> refusal;
  const auto refuse = [&](int status, const Error& error) {
    Report({origin.host, origin.port}, &exchange.request(), error);
    refusal = Reply::Text(status, fmt::format("{}: {}", origin.host, error.what()));
  };
  try {
    origin = TakeOrigin(exchange.request(), connection);
    if (connection.tls && origin != connection)
      throw Forbidden(fmt::format("its Host is not {}, which its SNI named", connection.host));
    co_return co_await Forward(exchange, origin);
  } catch (const HttpError& error) {
    refuse(error.status(), error);
  } catch (const UpstreamError& error) {
    refuse(502, error);
  }
  co_await exchange.Respond(std::move(*refusal));
}

Task<> EgressDoor::Forward(Exchange& exchange, const Origin& origin) {
  const Request& request = exchange.request();
  const Destination destination{origin.host, origin.port};
  if (passes_.Intercepts(destination)) RefuseOverrides(request);
  const Pass pass = co_await passes_.Admit(destination, &request);

  Outbound outbound{.origin = Dialled(origin),
                    .request = request,
                    .secrets = passes_.SecretsOf(origin.host),
                    .nearest = pass.nearest,
                    .is_agents_own = true};
  Headers& headers = outbound.request.headers = request.headers.EndToEnd();
  if (request.headers.Lists("upgrade", "websocket")) headers.AskForWebSocket();
  for (const LiveRule* live : pass.secrets) {
    const auto credential = SwapPlaceholder(headers, live->rule.header, live->credential);
    if (credential && !origin.tls && !outbound.origin.IsLoopback())
      throw Forbidden("its secret would go unencrypted; use https");
    if (credential) outbound.secrets.push_back(*credential);
  }
  services_->journal.Write(Access{"request", origin.host, origin.port, "", request.method.substr(0, 32),
                                  std::string(request.Path().substr(0, 1024)), pass.term->rule.origin});
  ReplyFilter unchanged;
  co_await passes_.While(pass, Relay(exchange, services_->dialer, outbound, unchanged));
}

Task<> EgressDoor::ServeProxy(Exchange& exchange) {
  const Origin unknown{false, "", 80};
  if (exchange.request().method != "CONNECT") co_return co_await ServeRequest(exchange, unknown);

  const Origin target = Origin::Parse(exchange.request().target, true).value_or(unknown);
  const Destination destination{NormalHost(target.host), target.port};
  Reply reply;
  try {
    passes_.Screen(destination);
    if (exchange.client().HasUnreadBytes()) throw Forbidden("it sent data before the answer to its CONNECT");
  } catch (const Forbidden& refusal) {
    Report(destination, nullptr, refusal);
    reply = Reply::Text(403, fmt::format("{}: {}", destination.ToString(), refusal.what()));
  }
  if (reply.status != 200) co_return co_await exchange.Respond(std::move(reply));
  Stream client = exchange.TakeOver();
  co_await client.Write("HTTP/1.1 200 Connection established\r\n\r\n");
  co_await Carry(client, destination);
}

}  // namespace cordon::gateway
