// Reading E2B's requests. Each of these throws ApiError for what is wrong, and for what is not served.
#pragma once

#include "common/base/json.h"
#include "server/base/keys.h"
#include "server/base/records.h"

namespace cordon::server {

// Absent or null reads as empty or unset.
std::string ReadText(const json::value& object, const char* name);
std::optional<bool> ReadFlag(const json::value& object, const char* name);
std::optional<uint64_t> ReadCount(const json::value& object, const char* name);
std::vector<std::string> ReadTexts(const json::value& object, const char* name);

// `served` has names between spaces. A field that we do not know may ask for a protection, so it is not
// passed over.
void RefuseOtherFields(const json::value& object, std::string_view served);

// The field `timeout`, in milliseconds.
uint64_t ReadTimeout(const json::value& body, const Tenant& tenant, uint64_t usual_seconds = 300);
// `network` has allowOut and denyOut. The result keeps the limits of `before`.
Narrowing ReadNetwork(const json::value& network, std::optional<bool> allows_internet, const Tenant& tenant,
                      Narrowing before);
// All of a NewSandbox but its template and its volumes.
SandboxRecord ReadNewSandbox(const json::value& body, const Tenant& tenant, Setup setup);
void CheckVariables(const std::map<std::string, std::string>& variables);
// Milliseconds since the epoch.
int64_t ReadTime(const std::string& text);

// What a Host of the form PORT-ID.DOMAIN or PORT-ID.TOKEN.DOMAIN names.
struct PortAddress {
  uint16_t port = 0;
  std::string sandbox;
  std::string token;

  // Unset for any other host.
  static std::optional<PortAddress> Parse(std::string_view host);
};

}  // namespace cordon::server
