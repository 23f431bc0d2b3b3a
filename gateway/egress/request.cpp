#include "gateway/egress/request.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/rules.h"

namespace cordon::gateway {

Origin TakeOrigin(Request& request, const Origin& connection) {
  std::optional<Origin> origin = connection;
  if (const auto link = Link::Parse(request.target)) {
    origin = link->origin;
    request.target = link->target;
    request.headers.Set("Host", origin->Authority());
  } else if (request.headers.Count("host") > 0) {
    origin = Origin::Parse(request.headers.Get("host"), connection.tls);
    if (origin) origin->port = connection.port;
  }
  if (origin) origin->host = NormalHost(origin->host);
  if (!origin || origin->host.empty() || !request.target.starts_with('/') || request.target.contains('#') ||
      request.method == "CONNECT") {
    throw HttpError(RefusalCode::kMalformedRequest,
                    "the request needs a host, and a path that starts with /");
  }
  request.target = NormalPath(request.Path()) + request.target.substr(request.Path().size());
  return *origin;
}

void RefuseOverrides(const Request& request) {
  for (const auto& [name, value] : request.headers) {
    const std::string plain = Replaced(Lowercase(name), "_", "-");
    for (const auto known :
         Split("x-http-method x-http-method-override x-method-override x-original-method x-original-url "
               "x-original-uri x-rewrite-url x-forwarded-host x-forwarded-prefix x-host",
               ' ')) {
      if (plain == known) {
        throw HttpError(RefusalCode::kRequestOverride,
                        fmt::format("the header {} could make the server read it as another request", known));
      }
    }
  }
}

std::string CredentialValue(const AllowRule& rule, const std::string& secret) {
  // A secret with a space in it brings its own scheme.
  const bool wants_bearer = EqualsIgnoringCase(rule.header, "authorization") && !secret.contains(' ');
  const std::string scheme = rule.scheme.value_or(wants_bearer ? "Bearer" : "");
  if (scheme.empty() || EqualsIgnoringCase(scheme, "none")) return secret;
  if (!EqualsIgnoringCase(scheme, "basic"))
    return scheme + (scheme.ends_with('=') || scheme.ends_with(' ') ? "" : " ") + secret;
  if (!rule.username.empty()) return "Basic " + Base64(rule.username + ":" + secret);
  return "Basic " + Base64(secret.contains(':') ? secret : secret + ":");
}

std::optional<std::string> SwapPlaceholder(Headers& headers, const AllowRule& rule,
                                           const Credential& credential) {
  const std::string_view value = headers.Get(rule.header);
  const size_t start = value.rfind(' ') + 1;
  std::string scheme(Trim(value.substr(0, start)));
  const std::string given = EqualsIgnoringCase(scheme, "basic") ? FromBase64(value.substr(start)) : "";
  if (!value.contains(credential.token) && !given.contains(credential.token)) return std::nullopt;
  headers.Set(rule.header, CredentialValue(rule, credential.secret));
  return scheme;
}

std::string SchemeAdvice(const AllowRule& rule, std::string_view clients_scheme) {
  const std::string_view usual = EqualsIgnoringCase(rule.header, "authorization") ? "Bearer" : "";
  if (rule.scheme || EqualsIgnoringCase(clients_scheme, usual)) return "";
  return fmt::format(
      "the server refused the secret. The rule ({}) decides its form, and the client used another; to send "
      "that, "
      "add scheme = \"{}\"{}",
      rule.origin, clients_scheme.empty() ? "none" : clients_scheme.substr(0, 64),
      EqualsIgnoringCase(clients_scheme, "basic") ? " and the `username`" : "");
}

}  // namespace cordon::gateway
