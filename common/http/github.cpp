#include "common/http/github.h"

namespace cordon::github {
namespace {

constexpr std::chrono::seconds kTimeout{8};

}  // namespace

Url ApiOf(const Url& repository) {
  Url api{repository.origin, "/api/v3"};
  if (api.origin.host == "github.com" || api.origin.host.ends_with(".ghe.com")) {
    api.origin.host.insert(0, "api.");
    api.path.clear();
  }
  return api;
}

Task<Reply> Call(Dialer& dialer, const Url& api, std::string_view method, std::string_view path,
                 std::string_view bearer, std::string body) {
  Request request;
  request.method = method;
  request.target = api.path + std::string(path);
  request.headers.Add("Authorization", fmt::format("Bearer {}", bearer));
  request.headers.Add("Accept", "application/vnd.github+json");
  request.headers.Add("User-Agent", "cordon");
  if (!body.empty()) request.headers.Add("Content-Type", "application/json");
  auto reply = co_await Within(kTimeout, dialer.Fetch(api.origin, std::move(request), std::move(body)));
  if (!reply) throw UpstreamError(api.origin, "did not answer in time");
  co_return std::move(*reply);
}

Task<bool> Revoke(Dialer& dialer, const GitToken& token) {
  const Url api = Url::Parse(token.api);
  try {
    const Reply reply = co_await Call(dialer, api, "DELETE", "/installation/token", token.secret, "");
    co_return reply.status == 204 || reply.status == 401;
  } catch (const Error&) {
    co_return false;
  }
}

}  // namespace cordon::github
