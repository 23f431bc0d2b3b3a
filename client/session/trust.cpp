#include "client/session/trust.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/parent_proxy.h"
#include "common/policy/guest.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr std::string_view kCertificateStart = "-----BEGIN CERTIFICATE-----";
constexpr const char* kSystemBundle = "/etc/ssl/certs/ca-certificates.crt";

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

// Java reads no PEM. This is its own JKS format, whose closing digest it checks only if given a password.
std::string JavaKeyStore(std::string_view pem) {
  std::string entries;
  const auto put = [](std::string& to, uint64_t number, int size) {
    while (size-- > 0) to += static_cast<char>(number >> (8 * size));
  };
  const auto put_sized = [&](std::string_view bytes, int size) {
    put(entries, bytes.size(), size);
    entries += bytes;
  };
  size_t count = 0;
  for (size_t at = 0; (at = pem.find(kCertificateStart, at)) != std::string_view::npos; ++count) {
    at += kCertificateStart.size();
    std::string text(pem.substr(at, pem.find('-', at) - at));
    std::erase_if(text, [](unsigned char c) { return std::isspace(c); });
    put(entries, 2, 4);  // A trusted certificate.
    put_sized(std::to_string(count), 2);
    put(entries, 0, 8);
    put_sized("X.509", 2);
    put_sized(FromBase64(text), 4);
  }
  std::string store;
  put(store, 0xfeedfeed'00000002, 8);
  put(store, count, 4);
  return store + entries + std::string(20, '\0');
}

}  // namespace

Route CallersRoute(const Environment& environment) {
  Route route{"", CheckedProxy(environment, "HTTPS_PROXY"), CheckedProxy(environment, "HTTP_PROXY"),
              ProxySetting(environment, "NO_PROXY")};
  const std::string file = environment.Get("SSL_CERT_FILE");
  if (file.empty() || file == kSystemBundle) return route;
  // Only the certificates: such a file may hold a key too, and this goes into the sandbox.
  const std::string pem =
      fs::exists(environment.Absolute(file)) ? ReadFile(environment.Absolute(file), 4 * kMiB) : "";
  for (size_t at = 0; (at = pem.find(kCertificateStart, at)) != std::string::npos; ++at) {
    route.trusted_certificates +=
        pem.substr(at, pem.find("-----END", at) - at) + "-----END CERTIFICATE-----\n";
  }
  if (route.trusted_certificates.empty())
    Fail("SSL_CERT_FILE names {}, which holds no PEM certificate", file);
  return route;
}

void InstallTrust(StartCommand& start, const Route& route, const std::string& authority) {
  if (route.trusted_certificates.empty() && authority.empty()) return;
  const bool uses_system = route.trusted_certificates.empty() && fs::exists(kSystemBundle);
  const std::string bundle = (uses_system ? ReadFile(kSystemBundle) : route.trusted_certificates) + authority;
  start.home_files[".cordon/trusted.pem"] = bundle;
  start.home_files[".cordon/trusted.jks"] = JavaKeyStore(bundle);
  for (const auto name : Split("SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT "
                               "NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO AWS_CA_BUNDLE",
                               ' ')) {
    start.env.try_emplace(std::string(name), fmt::format("{}/.cordon/trusted.pem", guest::kHome));
  }
  std::string& java = start.env["JAVA_TOOL_OPTIONS"];
  java = Trim(fmt::format("-Djavax.net.ssl.trustStore={}/.cordon/trusted.jks {}", guest::kHome, java));
}

}  // namespace cordon::client
