#include "client/session/trust.h"

#include <algorithm>

#include "client/packages/registries.h"
#include "common/base/error.h"
#include "common/base/java_key_store.h"
#include "common/base/text.h"
#include "common/net/parent_proxy.h"
#include "common/policy/guest.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

// Empty if the host has none.
fs::path SystemBundle() {
  const auto* const found =
      std::ranges::find_if(guest::kTrustBundles, [](const char* path) { return fs::exists(path); });
  return found == guest::kTrustBundles.end() ? "" : *found;
}

std::string SystemCertificates() { return SystemBundle().empty() ? "" : ReadFile(SystemBundle()) + "\n"; }

// Only the certificates: such a file may hold a key too, and this goes into the sandbox.
std::string CertificatesIn(const fs::path& file, std::string_view named_by) {
  const std::string pem = fs::exists(file) ? ReadFile(file, 4 * kMiB) : "";
  std::string certificates;
  for (size_t at = 0; (at = pem.find(kCertificateStart, at)) != std::string::npos; ++at)
    certificates += pem.substr(at, pem.find("-----END", at) - at) + "-----END CERTIFICATE-----\n";
  if (certificates.empty()) Fail("{} names {}, which holds no PEM certificate", named_by, file.native());
  return certificates;
}

// As curl does, it prefers the lowercase name.
std::string ProxySetting(const Environment& environment, const std::string& name) {
  return environment.Get(Lowercase(name)).empty() ? environment.Get(name) : environment.Get(Lowercase(name));
}

std::string CheckedProxy(const Environment& environment, const std::string& name) {
  std::string url = ProxySetting(environment, name);
  try {
    if (!url.empty()) ParentProxy::Parse(url);
  } catch (const Error& error) {
    Fail("{}: {}", name, error.what());
  }
  return url;
}

}  // namespace

Route CallersRoute(const Environment& environment) {
  Route route{"", CheckedProxy(environment, "HTTPS_PROXY"), CheckedProxy(environment, "HTTP_PROXY"),
              ProxySetting(environment, "NO_PROXY")};
  const std::string file = environment.Get("SSL_CERT_FILE");
  std::string& trusted = route.trusted_certificates;
  if (!file.empty() && file != SystemBundle())
    trusted = CertificatesIn(environment.Absolute(file), "SSL_CERT_FILE");
  return route;
}

void TrustRegistries(Route& route, const Policy& policy, const std::map<std::string, fs::path>& files) {
  if (files.empty()) return;
  route.registry_certificates =
      route.trusted_certificates.empty() ? SystemCertificates() : route.trusted_certificates;
  for (const auto& [setting, path] : files) route.registry_certificates += CertificatesIn(path, setting);
  for (const AllowRule& rule : policy.allow) {
    if (rule.origin == kPackagesOrigin) route.registries.push_back(rule.host);
  }
}

void InstallTrust(StartCommand& start, const Route& route, const std::string& authority, bool has_image) {
  if (route.trusted_certificates.empty() && authority.empty()) return;
  start.trusted = route.trusted_certificates + authority;
  // The init's copy of the system's store will do, unless the caller trusts others, or an image may have
  // none.
  std::string pem = guest::kTrustedPem;
  std::string jks = guest::kTrustedJks;
  if (has_image || !route.trusted_certificates.empty()) {
    const std::string bundle =
        route.trusted_certificates.empty() ? SystemCertificates() + authority : start.trusted;
    JavaKeyStore store;
    const std::string entries = store.Add(bundle);
    start.home_files[".cordon/trusted.pem"] = bundle;
    start.home_files[".cordon/trusted.jks"] = store.Header() + entries;
    pem = fmt::format("{}/.cordon/trusted.pem", guest::kHome);
    jks = fmt::format("{}/.cordon/trusted.jks", guest::kHome);
  }
  for (const auto name :
       Split("SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT "
             "NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
             ' ')) {
    start.env.try_emplace(std::string(name), pem);
  }
  std::string& java = start.env["JAVA_TOOL_OPTIONS"];
  java = Trim(fmt::format("-Djavax.net.ssl.trustStore={} {}", jks, java));
}

}  // namespace cordon::client
