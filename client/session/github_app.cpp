#include "client/session/github_app.h"

#include <openssl/pem.h>

#include "client/host/launcher.h"
#include "client/host/own_network.h"
#include "client/session/plan.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/http/github.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kGatewayRevokeLimit{15};

std::string Base64Url(std::string_view bytes) {
  std::string text = Base64(bytes);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::optional<time_t> ParseTime(std::string_view text, const char* format) {
  tm parts{};
  if (!strptime(std::string(text).c_str(), format, &parts)) return std::nullopt;
  return timegm(&parts);
}

json::value BodyOf(const Reply& reply, std::string_view step) {
  json::value body = ParseJson(reply.body);
  if (reply.status / 100 == 2) return body;
  Fail(Code::kSecretUnavailable, "GitHub answered {} when asked to {}: {}", reply.status, step,
       TextOf(Field(body, "message")).substr(0, 200));
}

Task<> RequestToken(const Route& route, const GitPolicy& policy, std::string jwt, GitToken& token) {
  OwnNetwork network;
  Dialer dialer(route, network);
  const Url repository = Url::Parse(policy.url);
  const Url api = github::ApiOf(repository);
  const std::string_view path =
      std::string_view(repository.path)
          .substr(0, repository.path.size() - (repository.path.ends_with(".git") ? 4 : 0));

  const Reply found =
      co_await github::Call(dialer, api, "GET", fmt::format("/repos{}/installation", path), jwt, "");
  if (found.status == 404) {
    Fail(Code::kSecretUnavailable, "the App {} is not installed on the repository; install it there",
         policy.github_app);
  }
  const uint64_t installation =
      CountOf(Field(BodyOf(found, "find the App's installation"), "id")).value_or(0);

  // Without these two, the token could do everything that the installation can.
  json::object scope;
  scope["repositories"].emplace_array().emplace_back(path.substr(path.rfind('/') + 1));
  scope["permissions"].emplace_object()["contents"] = policy.push.empty() ? "read" : "write";
  const Reply minted = co_await github::Call(dialer, api, "POST",
                                             fmt::format("/app/installations/{}/access_tokens", installation),
                                             jwt, ToJson(scope));
  const json::value body = BodyOf(minted, "mint a token");

  // By GitHub's own clock, as ours may be off.
  const time_t now = ParseTime(minted.headers.Get("date"), "%a, %d %b %Y %T").value_or(std::time(nullptr));
  const time_t expiry = ParseTime(TextOf(Field(body, "expires_at")), "%FT%T").value_or(now);
  token.secret = TextOf(Field(body, "token"));
  token.lifetime_ms = 1000 * std::max<time_t>(expiry - now - 1, 1);
  token.api = api.ToString();
  token.addresses = network.addresses();
  if (token.secret.empty() || !IsMadeOf(token.secret, "._-"))
    Fail(Code::kSecretUnavailable, "GitHub's answer holds no token");
}

// One for each of the first few addresses, as any of them may be down.
std::vector<Fd> SocketsFor(const GitToken& token) {
  constexpr size_t kAddressesTried = 4;
  std::vector<Fd> sockets;
  for (const auto& [host, addresses] : token.addresses) {
    for (size_t index = 0; index < std::min(addresses.size(), kAddressesTried); ++index)
      BestEffort([&] { sockets.push_back(MakeTcpSocket(addresses[index].address.contains(':'))); });
  }
  return sockets;
}

Task<> RevokeEach(const Route& route, const std::vector<GitToken>& tokens,
                  std::vector<std::string>& notices) {
  OwnNetwork network;
  Dialer dialer(route, network);
  for (const GitToken& token : tokens) {
    const bool revoked = co_await github::Revoke(dialer, token);
    if (!revoked)
      notices.push_back(fmt::format("could not revoke a token at {}; it expires within the hour", token.api));
  }
}

}  // namespace

std::string SignAppJwt(std::string_view app, std::string_view key) {
  const Owned<BIO, BIO_free> pem(BIO_new_mem_buf(key.data(), static_cast<int>(key.size())));
  const auto no_passphrase = [](char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) {
    return -1;
  };
  const Owned<EVP_PKEY, EVP_PKEY_free> rsa(
      PEM_read_bio_PrivateKey(pem.get(), nullptr, no_passphrase, nullptr));
  if (!rsa || EVP_PKEY_is_a(rsa.get(), "RSA") != 1) {
    Fail(Code::kSecretUnavailable,
         "the secret of the GitHub App {} is not an RSA key in PEM; use the file that GitHub generated", app);
  }

  const time_t now = std::time(nullptr);  // With a minute's slack at each end, for clocks that differ.
  const std::string message = Base64Url(R"({"alg":"RS256","typ":"JWT"})") + "." +
                              Base64Url(ToJson({{"iss", app}, {"iat", now - 60}, {"exp", now + 540}}));
  std::string signature(EVP_PKEY_get_size(rsa.get()), '\0');
  size_t size = signature.size();
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> signer(EVP_MD_CTX_new());
  if (EVP_DigestSignInit(signer.get(), nullptr, EVP_sha256(), nullptr, rsa.get()) != 1 ||
      EVP_DigestSign(signer.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(message.data()), message.size()) != 1) {
    Fail(Code::kSecretUnavailable, "cannot sign with the key of the GitHub App {}", app);
  }
  return message + "." + Base64Url(signature);
}

TokenMint::TokenMint(const Executor& executor, const RunPlan& plan, SecretsChannel& gateway)
    : plan_(&plan), gateway_(&gateway), asked_(executor) {}

// Signing, loading the trust store and resolving all block, so GitHub is asked off the loop.
Task<GitToken> TokenMint::Mint(size_t repository) {
  const GitPolicy& policy = plan_->policy().git.at(repository);
  GitToken token{.repository = repository};
  try {
    co_await RunOffLoop([&] {
      const std::string jwt = SignAppJwt(policy.github_app, plan_->app_keys().at(repository));
      RunToEnd(RequestToken(plan_->secrets().route, policy, jwt, token));
    });
    unrevoked_.push_back(token);
  } catch (const Error& error) {
    token = {.repository = repository,
             .failure = fmt::format("no token for {}: {}", policy.url, error.what())};
  }
  gateway_->Post(token, Borrow(SocketsFor(token)));
  co_return token;
}

Task<> TokenMint::MintAll() {
  for (const auto& app : plan_->app_keys()) {
    const GitToken token = co_await Mint(app.first);
    if (!token.failure.empty()) throw Error(Code::kSecretUnavailable, token.failure);
  }
}

void TokenMint::Renew(size_t repository) {
  wanted_.insert(repository);
  asked_.Notify();
}

void TokenMint::NoteRevoked(const GitToken& revoked) {
  std::erase_if(unrevoked_, [&](const GitToken& token) { return token.secret == revoked.secret; });
}

Task<> TokenMint::Serve() {
  while (true) {
    while (wanted_.empty()) co_await asked_.Wait();
    const size_t repository = wanted_.extract(wanted_.begin()).value();
    co_await Mint(repository);
  }
}

Task<std::vector<std::string>> TokenMint::RevokeRest() {
  for (const auto deadline = After(kGatewayRevokeLimit);
       !unrevoked_.empty() && !gateway_->closed() && Clock::now() < deadline;) {
    co_await WhenReadableOrClosed(*gateway_, deadline);
    try {
      auto incoming = gateway_->TryReceive();
      if (incoming && incoming->As<GitToken>()) NoteRevoked(*incoming->As<GitToken>());
    } catch (const Error&) {
      break;  // A gateway that talks nonsense is not waited for.
    }
  }
  std::vector<std::string> notices;
  if (!unrevoked_.empty())
    co_await RunOffLoop([&] { RunToEnd(RevokeEach(plan_->secrets().route, unrevoked_, notices)); });
  unrevoked_.clear();
  co_return notices;
}

}  // namespace cordon::client
