#include "server/api/proxy.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/guest.h"
#include "server/api/relay.h"
#include "server/api/requests.h"
#include "server/api/routing.h"

namespace cordon::server {
namespace {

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

// A signed URL names no sandbox, so each is tried. Empty if it is for none.
std::string SignersSandbox(const Service& service, const SignedUrl& url) {
  const auto is_signer = [&](const std::string& id) { return url.IsFor(service.EnvdToken(id)); };
  for (const auto& [id, sandbox] : service.sandboxes.all()) {
    if (sandbox->record.state != State::kEnded && is_signer(id)) return id;
  }
  if (!service.cluster) return "";
  for (const NodeState& node : service.cluster->others()) {
    for (const auto& [id, key] : node.holds) {
      if (is_signer(id)) return id;
    }
  }
  for (const auto& [id, record] : service.cluster->shelved()) {
    if (is_signer(id)) return id;
  }
  return "";
}

// From the Host, or else from the SDK's headers, or else from a signature.
Task<std::optional<PortAddress>> AddressOf(Service& service, const Request& request) {
  if (auto named = PortAddress::Parse(request.headers.Get("host"))) co_return named;
  PortAddress address{guest::kEnvdPort, std::string(request.headers.Get("e2b-sandbox-id"))};
  if (address.sandbox.empty() && SignedUrl::IsUsedBy(request)) {
    address.sandbox = SignersSandbox(service, SignedUrl(request));
    if (address.sandbox.empty() && service.cluster) {
      co_await service.cluster->Sync(Urgency::kWhenDue);
      address.sandbox = SignersSandbox(service, SignedUrl(request));
    }
    if (address.sandbox.empty()) Refuse(401, "the signature is wrong, or its sandbox has ended");
    co_return address;
  }
  if (address.sandbox.empty()) co_return std::nullopt;
  try {
    address.port = ParsePort(request.headers.Get("e2b-sandbox-port"));
  } catch (const Error&) {
    Refuse(400, "E2b-Sandbox-Port must be a port");
  }
  co_return address;
}

bool HasEnvdToken(const Service& service, const Request& request, const std::string& sandbox) {
  return IsToken(request.headers.Get("x-access-token"), service.EnvdToken(sandbox));
}

bool HasToken(const Service& service, const Request& request, const ProxyTarget& target,
              bool allows_public_traffic) {
  const PortAddress& address = target.address;
  if (HasEnvdToken(service, request, address.sandbox)) return true;
  if (address.port == guest::kEnvdPort) {
    if (!SignedUrl::IsUsedBy(request) || !SignedUrl(request).IsFor(service.EnvdToken(address.sandbox)))
      return false;
    SignedUrl(request).RequireFresh();
    return true;
  }
  const std::string token = service.TrafficToken(address.sandbox);
  if (IsToken(request.headers.Get("e2b-traffic-access-token"), token)) return true;
  // The interpreter runs any code, so a port's name is never enough for it.
  return allows_public_traffic && address.port != guest::kInterpreterPort && target.has_own_origin &&
         (target.tenant->key.has_public_ports || IsToken(address.token, token));
}

Request InwardRequest(const Request& request, uint16_t port, const SandboxRecord& record) {
  Request inward = OnwardRequest(request);
  for (const char* name :
       {"x-api-key", "x-access-token", "e2b-traffic-access-token", Forwarding::kHops, Forwarding::kFull})
    inward.headers.Erase(name);
  // A signature names the user, so a header may not name another.
  if (port == guest::kEnvdPort && SignedUrl::IsUsedBy(request)) inward.headers.Erase("authorization");
  if (!record.masked_host.empty())
    inward.headers.Set("Host", Replaced(record.masked_host, "${PORT}", std::to_string(port)));
  return inward;
}

// What a sandbox says at the API's own origin must be no page, and set no cookie.
void MakeInert(Response& response) {
  response.headers.Set("Content-Security-Policy", "sandbox; default-src 'none'");
  response.headers.Set("X-Content-Type-Options", "nosniff");
  response.headers.Erase("set-cookie");
}

Task<> RelayToPort(Links& links, Exchange& exchange, const ProxyTarget& target, const SandboxRecord& record) {
  const std::string run = record.run;
  const uint16_t port = target.address.port;
  if (port == guest::kInterpreterPort) co_await links.AskEnvd(run, "POST", "/interpreter");
  Link link = co_await links.Open(run, port);
  const Request inward = InwardRequest(exchange.request(), port, record);
  co_await Relay(exchange, *link.http, inward, std::nullopt, target.has_own_origin ? nullptr : MakeInert);
  if (port == guest::kEnvdPort && exchange.status() != 101) links.Keep(std::move(link));
}

Task<> AwaitRunning(Service& service, TenantPtr tenant, SandboxPtr sandbox) {
  if (sandbox->is_changing || NowMs() >= sandbox->record.end_ms) co_await service.sandboxes.Refresh(sandbox);
  if (sandbox->record.state == State::kPaused && sandbox->record.resumes_on_traffic) {
    const uint64_t timeout_ms = std::max(sandbox->record.timeout_ms, ReadTimeout(nullptr, *tenant));
    co_await service.sandboxes.Resume(tenant, sandbox, timeout_ms, true);
  }
  if (sandbox->record.state != State::kRunning) throw SandboxAbsent(sandbox->record.id);
}

}  // namespace

Task<std::optional<ProxyTarget>> AdmitToSandbox(Service& service, const Request& request) {
  std::optional<PortAddress> address = co_await AddressOf(service, request);
  if (!address) co_return std::nullopt;
  const bool is_owners = HasEnvdToken(service, request, address->sandbox);
  const std::string owner =
      co_await FindOwner(service, address->sandbox, is_owners ? Urgency::kNow : Urgency::kWhenDue);
  ProxyTarget target{service.keys.WithId(owner), std::move(*address),
                     PortAddress::Parse(request.headers.Get("host")).has_value()};
  // Only the node that has the sandbox knows whether it takes public traffic, and Forward checks again there.
  const auto here = service.sandboxes.all().find(target.address.sandbox);
  const bool may_be_public =
      here == service.sandboxes.all().end() || here->second->record.allows_public_traffic;
  // The same answer as for none, so that an id tells nothing.
  if (!target.tenant || !HasToken(service, request, target, may_be_public))
    throw SandboxAbsent(target.address.sandbox);
  co_return target;
}

Task<> Forward(Service& service, Exchange& exchange, const ProxyTarget& target) {
  const std::string& id = target.address.sandbox;
  if (!service.sandboxes.all().contains(id)) throw SandboxAbsent(id);
  const SandboxPtr sandbox = service.sandboxes.all().at(id);
  if (!HasToken(service, exchange.request(), target, sandbox->record.allows_public_traffic))
    throw SandboxAbsent(id);
  co_await AwaitRunning(service, target.tenant, sandbox);
  try {
    co_await RelayToPort(service.sandboxes.links(), exchange, target, sandbox->record);
    co_return;
  } catch (const ApiError&) {
    throw;
  } catch (const Error&) {
    if (exchange.status() != 0) throw;
  }
  co_await service.sandboxes.Refresh(sandbox);
  if (sandbox->record.state != State::kRunning) throw SandboxAbsent(id);
  Refuse(502, "The sandbox is running but port is not open");
}

}  // namespace cordon::server
