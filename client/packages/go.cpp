#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::client {

void SetUpGo(Registries& registries) {
  const json::value config = ParseJson(registries.Ask("go", {"env", "-json"}));
  const std::string proxies = Replaced(std::string(TextOf(Field(config, "GOPROXY"))), "|", ",");
  std::vector<std::string> urls;
  for (const auto url : Split(proxies, ',')) {
    if (url.starts_with("http"))
      urls.push_back(registries.Allow(url, registries.NetrcLogin(url)).UrlWithLogin());
  }
  if (urls.empty())
    Fail("GOPROXY names no proxy, so modules could come from any host; allow each with --allow");
  auto& env = registries.settings.env;
  env["GOPROXY"] = Join(urls, ",");
  // A private module then goes to no proxy or checksum database, but to its repository, which --git can open.
  for (const char* name : {"GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY"})
    env[name] = TextOf(Field(config, name));
  if (env["GOSUMDB"] == "sum.golang.org") registries.Allow("https://sum.golang.org");
}

}  // namespace cordon::client
