#include "gateway/llm_door.h"

#include <algorithm>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <openssl/crypto.h>

#include "common/text.h"
#include "gateway/limits.h"

namespace cordon::gateway {
namespace {

bool IsToken(std::string_view offered, std::string_view token) {
  return offered.size() == token.size() && CRYPTO_memcmp(offered.data(), token.data(), token.size()) == 0;
}

bool HoldsToken(const Headers& headers, std::string_view token) {
  const std::string_view authorization = headers.Get("authorization");
  const bool is_bearer = EqualsIgnoringCase(authorization.substr(0, 7), "Bearer ");
  return IsToken(headers.Get("x-api-key"), token) || (is_bearer && IsToken(authorization.substr(7), token));
}

bool IsKnown(std::string_view method, std::string_view path) {
  if (method == "POST") return path == "/v1/messages" || path == "/v1/messages/count_tokens";
  return method == "GET" && path == "/v1/models";
}

Reply ErrorReply(int status, std::string_view message) {
  const char* type = status == 401   ? "authentication_error"
                     : status == 403 ? "permission_error"
                                     : "api_error";
  const boost::json::value body = {{"type", "error"},
                                   {"error", {{"type", type}, {"message", "cordon: " + Printable(message)}}}};
  return {status, {{"Content-Type", "application/json"}}, boost::json::serialize(body)};
}

}  // namespace

Task<> LlmDoor::Forward(Exchange& exchange, std::string_view path) {
  const Request& request = exchange.request();
  if (!HoldsToken(request.headers, credential_.token)) {
    throw HttpError(401, "the token is wrong or missing; send the value of ANTHROPIC_API_KEY");
  }
  if (!IsKnown(request.method, path))
    throw HttpError(403, "only messages, token counts and the model list pass");

  Outbound outbound{.origin = upstream_.origin, .secrets = {credential_.secret}};
  outbound.body = co_await exchange.ReadWholeBody(limits::kLlmRequestBytes);
  outbound.request = {request.method,
                      upstream_.path + std::string(path) + request.target.substr(request.Path().size()),
                      request.headers.Only({"accept", "anthropic-", "content-type", "user-agent", "x-app",
                                            "x-claude-code-", "x-stainless-"}),
                      outbound.body.size()};
  outbound.request.headers.Set("x-api-key", credential_.secret);
  co_await Relay(exchange, *dialer_, std::move(outbound));
}

Task<> LlmDoor::Serve(Exchange& exchange, std::string_view path) {
  const std::string subject = fmt::format("{} {}", exchange.request().method, path);
  Reply reply;
  try {
    co_return co_await Forward(exchange, path);
  } catch (const HttpError& error) {
    if (path != "/api/hello") journal_->Refused("anthropic", subject, error.what());
    reply = ErrorReply(error.status(), error.what());
  } catch (const UpstreamError& error) {
    journal_->Refused("anthropic", subject, error.what());
    if (exchange.HasResponded()) throw;
    reply = ErrorReply(502, error.what());
  }
  co_await exchange.Respond(std::move(reply));
}

}  // namespace cordon::gateway
