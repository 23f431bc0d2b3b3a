#include "gateway/egress/door.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/http/tunnel.h"
#include "common/llm/provider.h"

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

std::vector<std::string> UsualProviderHosts() {
  std::vector<std::string> hosts;
  for (const llm::Provider& provider : llm::Providers()) {
    if (!provider.upstream.empty()) hosts.push_back(Url::Parse(provider.upstream).origin.host);
  }
  return hosts;
}

EgressDoor::EgressDoor(const Executor& executor, const GatewaySetup& setup, const GatewaySecrets& secrets,
                       Services& services, Router& doors, Acceptor& acceptor,
                       CertificateAuthority for_providers)
    : subnet_(setup.lease.subnet),
      services_(&services),
      acceptor_(&acceptor),
      access_(executor, setup.policy, secrets.allow, services),
      resolver_(setup.policy, secrets.memory, access_, services),
      forwarder_(access_, services, doors) {
  for (const auto& [hosts, certificate, key] : secrets.memory.authorities)
    authorities_.push_back({hosts, {certificate, key}});
  const std::vector<std::string> intercepted = PrepareToIntercept(setup.policy.allow);
  if (intercepted.empty()) return;
  const auto is_usual = [usual = UsualProviderHosts()](const std::string& host) {
    return std::ranges::count(usual, host) > 0;
  };
  authorities_.push_back({intercepted, std::ranges::all_of(intercepted, is_usual)
                                           ? std::move(for_providers)
                                           : CertificateAuthority(intercepted)});
}

std::string EgressDoor::AuthorityPem() const {
  std::string certificates;
  for (const auto& [hosts, authority] : authorities_) certificates += authority.certificate_pem();
  return certificates;
}

GatewayMemory EgressDoor::Memory() const {
  GatewayMemory memory{.names = resolver_.book().names()};
  for (const auto& [hosts, authority] : authorities_)
    memory.authorities.push_back({hosts, authority.certificate_pem(), authority.KeyPem()});
  return memory;
}

std::vector<std::string> EgressDoor::PrepareToIntercept(const std::vector<AllowRule>& rules) {
  std::vector<std::string> hosts = access_.engine().doors().Hosts();
  for (const std::string& host : hosts) {  // So that the doors mask them too.
    for (const std::string& secret : access_.SecretsOf(host))
      services_->sent_secrets.Add({.host = host}, secret);
  }
  for (const AllowRule& rule : rules) {
    if (rule.Intercepts()) hosts.push_back(rule.host);
  }
  std::erase_if(hosts, [this](const std::string& host) { return AuthorityFor(host) != nullptr; });
  return hosts;
}

CertificateAuthority* EgressDoor::AuthorityFor(const std::string& host) {
  for (auto& [patterns, authority] : authorities_) {
    if (std::ranges::any_of(patterns, [&](const std::string& pattern) {
          return pattern == host || MatchesHost(pattern, host);
        }))
      return &authority;
  }
  return nullptr;
}

std::string EgressDoor::Widen(const WidenPolicy& more) {
  access_.Widen(more);
  const std::vector<std::string> hosts = PrepareToIntercept(more.allow);
  if (hosts.empty()) return "";
  authorities_.push_back({hosts, CertificateAuthority(hosts)});
  return authorities_.back().authority.certificate_pem();
}

void EgressDoor::CheckDestination(const Destination& destination) const {
  if (!access_.engine().HasDoor(destination)) access_.CheckDestination(destination);
}

bool EgressDoor::MustRead(const Destination& destination) const {
  return access_.engine().HasDoor(destination) || access_.Intercepts(destination);
}

// A connection that turns out to be HTTP is admitted again for each request, which must not cost it a use or
// a second question to the user.
bool EgressDoor::MayDialEarly(const Destination& destination) const {
  const auto counts = [](const LiveRule* live) { return live->rule.ask || live->rule.uses; };
  return !IsWebPort(*destination.port) &&
         std::ranges::none_of(access_.engine().RulesFor(destination.host), counts);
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
    forwarder_.Report(destination, nullptr, refusal);
  }
  client.Abort();
}

Task<> EgressDoor::Route(Stream client, Destination& destination) {
  const uint16_t port = *destination.port;
  const bool is_named = !destination.host.empty();
  if (is_named && !IsWebPort(port)) CheckDestination(destination);
  const bool must_speak = !is_named || MustRead(destination);
  // An internal name leads to one service, so the SNI or Host does not matter.
  if (IsInternal(destination.host) && !must_speak) {
    Dialled dialled = co_await Dial(destination);
    co_return co_await TunnelTo(client, std::move(dialled), true);
  }

  // Only the server can tell whether it speaks first, as a mail server does.
  std::optional<Dialled> early;
  if (!must_speak && client.IsQuiet() && MayDialEarly(destination)) {
    try {
      early = co_await Dial(destination);
    } catch (const HttpError&) {
      early.reset();  // It is tried again below, where an HTTP client can be told why.
    }
  }
  if (early) {
    if (client.IsQuiet() && early->server.IsQuiet())
      co_await Race(client.AwaitReadable(), early->server.AwaitReadable());
    if (client.IsQuiet()) co_return co_await TunnelTo(client, std::move(*early), false);
  }

  const bool waits = must_speak || port == 80;
  const Hello hello =
      co_await PeekHello(client, waits ? std::chrono::milliseconds(limits::kDial) : kClientHelloWait);
  if (waits && hello.kind == Hello::Kind::kIncomplete && client.HasHungUp() && client.Peek(1).empty())
    co_return;
  co_await RouteByHello(client, destination, hello, std::move(early));
}

// The SNI or Host decides the destination. Without either, the address that the client dialled decides.
Task<> EgressDoor::RouteByHello(Stream client, Destination& destination, const Hello& hello,
                                std::optional<Dialled> early) {
  using Kind = Hello::Kind;
  const Origin plain{false, destination.host, *destination.port};
  if (hello.kind == Kind::kHttp || hello.kind == Kind::kHttp2 ||
      (plain.port == 80 && hello.kind != Kind::kTls)) {
    if (early && hello.kind == Kind::kHttp)
      services_->dialer.Adopt(plain, early->server, early->decision.max_scope);
    early.reset();
    co_return co_await ServeRequests(client, plain, hello.kind == Kind::kHttp2);
  }
  if (hello.kind == Kind::kMalformed)
    throw HttpError(RefusalCode::kUnreadableConnection, "its TLS hello cannot be read");
  if (!hello.server_name.empty()) destination.host = NormalHost(hello.server_name);
  if (destination.host.empty()) {
    throw HttpError(RefusalCode::kInvalidHost,
                    "it is for an address that stands for no name, and gives no SNI or Host");
  }

  CheckDestination(destination);
  if (early && (early->destination.host != destination.host || MustRead(destination))) early.reset();
  if (MustRead(destination)) co_return co_await Intercept(client, destination, hello);
  if (!early) early = co_await Dial(destination);
  co_await TunnelTo(client, std::move(*early), hello.kind != Kind::kIncomplete);
}

Task<> EgressDoor::Intercept(Stream client, const Destination& destination, const Hello& hello) {
  const Origin connection{hello.kind == Hello::Kind::kTls, destination.host, *destination.port};
  if (!connection.tls) {
    throw HttpError(
        RefusalCode::kInterceptionFailed,
        "--llm or --git serves it, or its rule has methods, paths or a secret, so only HTTP and HTTPS pass");
  }
  try {
    CertificateAuthority* const authority = AuthorityFor(destination.host);
    if (!authority) Fail(Code::kInternal, "the run has no CA for it");
    co_await client.StartTls(authority->NewServerSession(destination.host));
  } catch (const Error& error) {
    throw HttpError(
        RefusalCode::kInterceptionFailed,
        fmt::format("it is intercepted, so the client must speak HTTP and trust the system's store or "
                    "$SSL_CERT_FILE ({})",
                    error.what()));
  }
  co_await ServeRequests(client, connection, client.SpeaksHttp2());
}

Task<EgressDoor::Dialled> EgressDoor::Dial(const Destination& destination) {
  const Decision decision = co_await access_.Admit(destination, nullptr);
  const Origin origin = DialTarget({false, destination.host, *destination.port});
  Stream server = co_await FromUpstream(origin, services_->dialer.Open(origin, decision.max_scope));
  services_->journal.Write(Access{.kind = "connection",
                                  .host = destination.host,
                                  .port = origin.port,
                                  .address = PeerAddress(server),
                                  .rule = decision.rule->rule.origin});
  co_return Dialled{destination, decision, server};
}

Task<> EgressDoor::TunnelTo(Stream client, Dialled dialled, bool hello_is_read) {
  const Decision& decision = dialled.decision;
  const Stream& server = dialled.server;
  const PieceFilter check = hello_is_read ? PieceFilter() : LateHelloCheck(dialled.destination.host);
  const PieceFilter none;
  const OnExit cut([&] {
    if (!decision.rule->IsInForce(NowMs())) server.Abort();
  });
  co_await access_.WhileInForce(decision, Tunnel(client, server, check, none));
}

Task<> EgressDoor::ServeRequests(Stream client, Origin connection, bool is_http2) {
  Answerer answer = [this, connection = std::move(connection)](Exchange& exchange) {
    return forwarder_.Serve(exchange, connection);
  };
  return is_http2 ? acceptor_->ServeHttp2(std::move(client), std::move(answer))
                  : ServeHttp(std::move(client), std::move(answer));
}

Task<> EgressDoor::ServeProxy(Exchange& exchange) {
  const Origin unknown{false, "", 80};
  if (exchange.request().method != "CONNECT") co_return co_await forwarder_.Serve(exchange, unknown);

  const Origin target = Origin::Parse(exchange.request().target, true).value_or(unknown);
  const Destination destination{NormalHost(target.host), target.port};
  Reply reply;
  try {
    CheckDestination(destination);
    if (exchange.connection()->HasUnreadBytes())
      throw HttpError(RefusalCode::kUnreadableConnection, "it sent data before the answer to its CONNECT");
  } catch (const HttpError& refusal) {
    forwarder_.Report(destination, nullptr, refusal);
    reply = Reply::Text(403, fmt::format("{}: {}", destination.ToString(), refusal.what()));
  }
  if (reply.status != 200) co_return co_await exchange.Respond(std::move(reply));
  Stream client = exchange.TakeOver();
  co_await client.Write("HTTP/1.1 200 Connection established\r\n\r\n");
  co_await ServeConnection(client, destination);
}

}  // namespace cordon::gateway
