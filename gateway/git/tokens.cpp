#include "gateway/git/tokens.h"

#include "common/http/github.h"
#include "common/http/limits.h"

namespace cordon::gateway::git {

bool MintedTokens::Receive() {
  auto envelope = client_->TryReceive();
  const GitToken* token = envelope ? envelope->As<GitToken>() : nullptr;
  if (!token) return false;

  const auto now = Clock::now();
  Latest& latest = latest_[token->repository];
  latest.asked = false;
  latest.token.failure = token->failure;
  if (token->failure.empty()) {
    const std::chrono::milliseconds lifetime(token->lifetime_ms);
    latest = {*token, now + (lifetime * 3 / 4), now + lifetime};
    std::erase_if(unexpired_,
                  [&](const auto& entry) { return entry.second + std::chrono::minutes(5) < now; });
    unexpired_.emplace_back(*token, latest.expires_at);
  }
  answered_.Notify();
  return true;
}

Task<> MintedTokens::Listen() {
  Stream client(co_await asio::this_coro::executor, Duplicate(client_->fd()), limits::kIdle);
  while (!client_->closed()) {
    if (!Receive() && !client_->closed()) co_await client.AwaitReadable();
  }
}

Task<std::string> MintedTokens::Get(size_t repository) {
  Latest& latest = latest_[repository];
  if (Clock::now() >= latest.renew_at) {
    if (!std::exchange(latest.asked, true)) client_->Post(GitTokenRequest{repository});
    while (latest.asked) co_await answered_.Wait();
  }
  if (Clock::now() >= latest.expires_at)
    throw HttpError(RefusalCode::kCredentialUnavailable, latest.token.failure);
  co_return latest.token.secret;
}

Task<> MintedTokens::RevokeAll(Dialer& dialer) {
  while (Receive()) {
  }
  for (const auto& [token, expiry] : std::exchange(unexpired_, {})) {
    const bool revoked = co_await github::Revoke(dialer, token);
    if (revoked) client_->Post(token);  // Which spares the client from trying.
  }
}

}  // namespace cordon::gateway::git
