#include "server/api/proxy.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/http/tunnel.h"
#include "common/policy/guest.h"
#include "server/api/requests.h"

namespace cordon::server {
namespace {

// A cell of the interpreter may rightly print nothing for hours.
constexpr std::chrono::hours kForwardedIdle{24};

// The SDKs know a sandbox's end by these words.
ApiError SandboxAbsent(const std::string& id) {
  return {502, "The sandbox was not found", {{"sandboxId", id.substr(0, 64)}}};
}

class SignedUrl {
 public:
  explicit SignedUrl(const Request& request) : query_(ParseQuery(request.Query())) {
    const char* operation = request.method == "GET" ? "read" : "write";
    before_token_ = fmt::format("{}:{}:{}:", query_["path"], operation, query_["username"]);
    if (query_.contains("signature_expiration")) after_token_ = ":" + query_["signature_expiration"];
  }

  static bool IsUsedBy(const Request& request) {
    return request.Path() == "/files" && request.headers.Get("x-access-token").empty() &&
           ParseQuery(request.Query()).contains("signature");
  }

  bool IsFor(const std::string& token) const {
    const std::string digest = Base64(Sha256(before_token_ + token + after_token_));
    return IsToken(query_.at("signature"), "v1_" + digest.substr(0, digest.find('=')));
  }

  void RequireFresh() const {
    if (!after_token_.empty() && std::strtoll(after_token_.c_str() + 1, nullptr, 10) < NowMs() / 1000)
      Refuse(401, "signature is already expired");
  }

 private:
  std::map<std::string, std::string> query_;
  std::string before_token_;
  std::string after_token_;
};

// A signed URL names no sandbox, so each is tried.
std::string SignersSandbox(const Service& service, const SignedUrl& url) {
  for (const auto& [id, sandbox] : service.sandboxes.all()) {
    if (sandbox->record.state != State::kEnded && url.IsFor(service.EnvdToken(id))) return id;
  }
  Refuse(401, "the signature is wrong, or its sandbox has ended");
}

// From the Host, or else from the SDK's headers.
std::optional<PortAddress> AddressOf(const Service& service, const Request& request) {
  if (auto named = PortAddress::Parse(request.headers.Get("host"))) return named;
  const std::string id(request.headers.Get("e2b-sandbox-id"));
  if (id.empty() && SignedUrl::IsUsedBy(request))
    return PortAddress{guest::kEnvdPort, SignersSandbox(service, SignedUrl(request))};
  if (id.empty()) return std::nullopt;
  try {
    return PortAddress{ParsePort(request.headers.Get("e2b-sandbox-port")), id};
  } catch (const Error&) {
    Refuse(400, "E2b-Sandbox-Port must be a port");
  }
}

bool HasToken(const Service& service, const Request& request, const PortAddress& address,
              const ProxyTarget& target) {
  if (IsToken(request.headers.Get("x-access-token"), service.EnvdToken(address.sandbox))) return true;
  if (address.port == guest::kEnvdPort) {
    if (!SignedUrl::IsUsedBy(request) || !SignedUrl(request).IsFor(service.EnvdToken(address.sandbox)))
      return false;
    SignedUrl(request).RequireFresh();
    return true;
  }
  const std::string token = service.TrafficToken(address.sandbox);
  if (IsToken(request.headers.Get("e2b-traffic-access-token"), token)) return true;
  // The interpreter runs any code, so a port's name is never enough for it.
  return target.sandbox->record.allows_public_traffic && address.port != guest::kInterpreterPort &&
         target.has_own_origin && (target.tenant->key.has_public_ports || IsToken(address.token, token));
}

Request InwardRequest(const Request& request, const ProxyTarget& target, bool upgrades) {
  Request inward{request.method, request.target, request.headers.EndToEnd(), request.body_size};
  for (const char* name : {"x-api-key", "x-access-token", "e2b-traffic-access-token", "expect"})
    inward.headers.Erase(name);
  // A signature names the user, so a header may not name another.
  if (target.port == guest::kEnvdPort && SignedUrl::IsUsedBy(request)) inward.headers.Erase("authorization");
  const std::string& mask = target.sandbox->record.masked_host;
  inward.headers.Set("Host", mask.empty() ? std::string(request.headers.Get("host"))
                                          : Replaced(mask, "${PORT}", std::to_string(target.port)));
  if (upgrades) inward.headers.AskForWebSocket();
  return inward;
}

// What a sandbox says at the API's own origin must be no page, and set no cookie.
Response OutwardResponse(const Response& response, const ProxyTarget& target) {
  Response outward{response.status, response.headers.EndToEnd(), response.body_size};
  if (response.status == 101) outward.headers.AskForWebSocket();
  if (target.has_own_origin) return outward;
  outward.headers.Set("Content-Security-Policy", "sandbox; default-src 'none'");
  outward.headers.Set("X-Content-Type-Options", "nosniff");
  outward.headers.Erase("set-cookie");
  return outward;
}

Task<> CopyBody(HttpPeer& from, HttpPeer& to) {
  co_await to.Write("");
  while (!from.HasReadBody()) {
    const std::string_view piece = co_await from.ReadBody();
    if (from.HasReadBody()) {
      to.End(piece);
      co_await to.Write("");
      co_return;
    }
    co_await to.Write(piece);
  }
  to.End("");
  co_await to.Write("");
}

Task<> CarryWebSocket(Exchange& exchange, HttpConnection& inside) {
  co_await exchange.client().Write("");
  const std::string early_out = inside.TakeUnreadBytes();
  const std::string early_in = exchange.connection()->TakeUnreadBytes();
  Stream outside = exchange.TakeOver();
  co_await outside.Write(early_out);
  co_await inside.stream().Write(early_in);
  co_await Tunnel(outside, inside.stream());
}

Task<> RelayResponse(Exchange& exchange, HttpConnection& inside, const ProxyTarget& target) {
  const Response response = co_await inside.ReadResponse(exchange.request().method == "HEAD");
  if (response.status == 101 && !exchange.request().headers.Lists("upgrade", "websocket"))
    Fail(Code::kProtocolError, "the sandbox switched protocols unasked");
  exchange.BeginResponse(OutwardResponse(response, target));
  if (response.status != 101) co_await CopyBody(inside, exchange.client());
}

Task<> Relay(Service& service, Exchange& exchange, const ProxyTarget& target) {
  Links& links = service.sandboxes.links();
  const std::string run = target.sandbox->record.run;
  if (target.port == guest::kInterpreterPort) co_await links.AskEnvd(run, "POST", "/interpreter");
  Link link = co_await links.Open(run, target.port);
  HttpConnection& inside = *link.http;
  inside.stream().SetIdleLimit(kForwardedIdle);
  inside.Begin(
      InwardRequest(exchange.request(), target, exchange.request().headers.Lists("upgrade", "websocket")));
  co_await exchange.AcceptBody();
  co_await CopyBody(exchange.client(), inside);
  co_await Race(RelayResponse(exchange, inside, target), FailOnHangUp(exchange.client()));
  if (exchange.status() == 101) co_await CarryWebSocket(exchange, inside);
  if (target.port == guest::kEnvdPort && exchange.status() != 101) links.Keep(std::move(link));
}

Task<> AwaitRunning(Service& service, const ProxyTarget& target) {
  const SandboxPtr& sandbox = target.sandbox;
  if (sandbox->is_changing || NowMs() >= sandbox->record.end_ms) co_await service.sandboxes.Refresh(sandbox);
  if (sandbox->record.state == State::kPaused && sandbox->record.resumes_on_traffic) {
    const uint64_t timeout_ms = std::max(sandbox->record.timeout_ms, ReadTimeout(nullptr, *target.tenant));
    co_await service.sandboxes.Resume(target.tenant, sandbox, timeout_ms, true);
  }
  if (sandbox->record.state != State::kRunning) throw SandboxAbsent(sandbox->record.id);
}

}  // namespace

std::optional<ProxyTarget> AdmitToSandbox(Service& service, const Request& request) {
  const auto address = AddressOf(service, request);
  if (!address) return std::nullopt;
  const auto found = service.sandboxes.all().find(address->sandbox);
  if (found == service.sandboxes.all().end()) throw SandboxAbsent(address->sandbox);
  ProxyTarget target{service.keys.WithId(found->second->record.key_id), found->second, address->port,
                     PortAddress::Parse(request.headers.Get("host")).has_value()};
  // The same answer as for none, so that an id tells nothing.
  if (!target.tenant || !HasToken(service, request, *address, target)) throw SandboxAbsent(address->sandbox);
  return target;
}

Task<> Forward(Service& service, Exchange& exchange, const ProxyTarget& target) {
  co_await AwaitRunning(service, target);
  try {
    co_await Relay(service, exchange, target);
    co_return;
  } catch (const ApiError&) {
    throw;
  } catch (const Error&) {
    if (exchange.status() != 0) throw;
  }
  co_await service.sandboxes.Refresh(target.sandbox);
  if (target.sandbox->record.state != State::kRunning) throw SandboxAbsent(target.sandbox->record.id);
  Refuse(502, "The sandbox is running but port is not open");
}

}  // namespace cordon::server
