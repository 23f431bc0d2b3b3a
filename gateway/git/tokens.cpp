#include "gateway/git/tokens.h"

#include <sys/socket.h>

#include "common/http/github.h"

namespace cordon::gateway::git {

void MintedTokens::Provisions::Renew(const GitToken& token, std::vector<Fd> sockets) {
  addresses_ = token.addresses;
  sockets_ = std::move(sockets);
}

Task<std::vector<HostAddress>> MintedTokens::Provisions::LookUp(std::string host) {
  co_return addresses_[host];
}

Task<Fd> MintedTokens::Provisions::OpenSocket(bool ipv6) {
  for (Fd& socket : sockets_) {
    int family = 0;
    socklen_t size = sizeof family;
    getsockopt(*socket, SOL_SOCKET, SO_DOMAIN, &family, &size);
    if (family == (ipv6 ? AF_INET6 : AF_INET)) co_return std::move(socket);
  }
  Fail(Code::kConnectionFailed, "no socket is left");
}

MintedTokens::MintedTokens(const Executor& executor, Caller& caller, const Route& route)
    : caller_(&caller), route_(&route), answered_(executor) {
  caller.OnToken(std::bind_front(&MintedTokens::Receive, this));
}

void MintedTokens::Receive(const GitToken& token, std::vector<Fd> sockets) {
  const auto now = Clock::now();
  Latest& latest = latest_[token.repository];
  latest.asked = false;
  latest.token.failure = token.failure;
  if (token.failure.empty()) {
    const std::chrono::milliseconds lifetime(token.lifetime_ms);
    latest = {token, now + (lifetime * 3 / 4), now + lifetime};
    std::erase_if(unexpired_,
                  [&](const auto& entry) { return entry.second + std::chrono::minutes(5) < now; });
    unexpired_.emplace_back(token, latest.expires_at);
    provisions_[token.api].Renew(token, std::move(sockets));
  }
  answered_.Notify();
}

Task<std::string> MintedTokens::Get(size_t repository) {
  Latest& latest = latest_[repository];
  if (Clock::now() >= latest.renew_at) {
    if (!std::exchange(latest.asked, true)) caller_->link().Post(GitTokenRequest{repository});
    while (latest.asked) co_await answered_.Wait();
  }
  if (Clock::now() >= latest.expires_at)
    throw HttpError(RefusalCode::kCredentialUnavailable, latest.token.failure);
  co_return latest.token.secret;
}

Task<> MintedTokens::RevokeAll() {
  caller_->ReadAll();
  std::map<std::string, Dialer> dialers;
  for (const auto& [token, expiry] : std::exchange(unexpired_, {})) {
    Dialer& dialer = dialers.try_emplace(token.api, *route_, provisions_.at(token.api)).first->second;
    const bool revoked = co_await github::Revoke(dialer, token);
    if (revoked) caller_->link().Post(token);  // Which spares the client from trying.
  }
}

}  // namespace cordon::gateway::git
