#include "client/policy/git_config.h"

#include "common/base/error.h"
#include "common/net/address.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {

std::string GitSshCommand(std::string_view gateway_url) {
  return fmt::format("{} ssh {}", guest::kInit, UrlParts::Split(gateway_url).authority);
}

std::string GitConfig(const Policy& policy, std::string_view gateway_url) {
  std::string config =
      fmt::format("[core]\n\tsshCommand = {}\n[ssh]\n\tvariant = ssh\n[lfs]\n\tlocksverify = false\n",
                  GitSshCommand(gateway_url));
  for (const GitPolicy& repository : policy.git) {
    // Git looks up no name for these, so nothing else would lead it to the gateway.
    const Origin origin = Url::Parse(repository.url).origin;
    if (origin.IsLoopback() || Address::Parse(origin.host))
      config += fmt::format("[http \"{}/\"]\n\tproxy = {}\n", Url{origin}.ToString(), gateway_url);
  }
  return config;
}

}  // namespace cordon::client
