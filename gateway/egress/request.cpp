#include "gateway/egress/request.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/rules.h"
#include "gateway/core/exchange.h"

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

std::optional<std::string> SwapPlaceholder(Headers& headers, const std::string& header,
                                           const Credential& credential) {
  const std::string value(headers.Get(header));
  const size_t start = value.rfind(' ') + 1;
  const std::string scheme = value.substr(0, start);
  std::string given = value.substr(start);
  if (IsToken(given, credential.token)) {
    given = credential.secret;
  } else {
    const std::string login = EqualsIgnoringCase(scheme, "basic ") ? FromBase64(given) : "";
    const size_t colon = login.find(':');
    if (colon == std::string::npos) return std::nullopt;
    std::array halves = {login.substr(0, colon), login.substr(colon + 1)};
    auto* const half = std::ranges::find_if(
        halves, [&](const std::string& text) { return IsToken(text, credential.token); });
    if (half == halves.end()) return std::nullopt;
    *half = credential.secret;
    given = Base64(halves[0] + ":" + halves[1]);
  }
  headers.Set(header, scheme + given);
  return given;
}

}  // namespace cordon::gateway
