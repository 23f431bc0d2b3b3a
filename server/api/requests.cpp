#include "server/api/requests.h"

#include <algorithm>
#include <charconv>

#include "common/base/text.h"
#include "server/base/api_error.h"

namespace cordon::server {
namespace {

constexpr size_t kLargestMetadata = 64 * kKiB;
constexpr size_t kLargestVariables = 512 * kKiB;
constexpr size_t kMostHosts = 1000;

template <class T>
T ReadAs(const json::value& object, const char* name, const char* kind) {
  try {
    return Field(object, name).is_null() ? T() : Decode<T>(Field(object, name));
  } catch (const std::exception&) {
    Refuse(400, "{} must be {}", name, kind);
  }
}

std::map<std::string, std::string> ReadMap(const json::value& object, const char* name, size_t limit) {
  if (ToJson(Field(object, name)).size() > limit)
    Refuse(400, "{} is larger than {}", name, FormatSize(limit));
  return ReadAs<std::map<std::string, std::string>>(object, name, "an object of strings");
}

}  // namespace

void RefuseOtherFields(const json::value& object, std::string_view served) {
  if (object.is_null()) return;
  if (!object.is_object()) Refuse(400, "a JSON object was expected");
  for (const auto& field : object.as_object()) {
    const json::value& value = field.value();
    const bool is_unset = value.is_null() || value == json::array() || value == json::object();
    if (!is_unset && std::ranges::count(Split(served, ' '), std::string_view(field.key())) == 0)
      Refuse(501, "Cordon does not serve `{}`", std::string_view(field.key()).substr(0, 64));
  }
}

std::string ReadText(const json::value& object, const char* name) {
  auto text = ReadAs<std::string>(object, name, "a string");
  if (text.contains('\0')) Refuse(400, "{} cannot hold a NUL", name);
  return text;
}

std::optional<bool> ReadFlag(const json::value& object, const char* name) {
  return ReadAs<std::optional<bool>>(object, name, "true or false");
}

std::optional<uint64_t> ReadCount(const json::value& object, const char* name) {
  return ReadAs<std::optional<uint64_t>>(object, name, "a whole number, 0 or more");
}

std::vector<std::string> ReadTexts(const json::value& object, const char* name) {
  auto texts = ReadAs<std::vector<std::string>>(object, name, "a list of strings");
  if (std::ranges::any_of(texts, [](const std::string& text) { return text.contains('\0'); }))
    Refuse(400, "{} cannot hold a NUL", name);
  return texts;
}

uint64_t ReadTimeout(const json::value& body, const Tenant& tenant, uint64_t usual_seconds) {
  const uint64_t most_ms = tenant.policy.limits.timeout_ms;
  const auto seconds = ReadCount(body, "timeout");
  if (!seconds) return std::min(usual_seconds * 1000, most_ms);
  if (*seconds > most_ms / 1000)
    Refuse(400, "this key's sandboxes may have a timeout of at most {}", FormatDuration(most_ms));
  return *seconds * 1000;
}

Narrowing ReadNetwork(const json::value& network, std::optional<bool> allows_internet, const Tenant& tenant,
                      Narrowing before) {
  Narrowing narrowing = std::move(before);
  narrowing.allow = ReadTexts(network, "allowOut");
  narrowing.deny = ReadTexts(network, "denyOut");
  if (narrowing.allow.size() + narrowing.deny.size() > kMostHosts)
    Refuse(400, "a sandbox may name {} hosts", kMostHosts);
  const auto take_all = [](std::vector<std::string>& hosts) {
    return std::erase(hosts, "0.0.0.0/0") + std::erase(hosts, "::/0") > 0;
  };
  const bool denies_all = take_all(narrowing.deny) || allows_internet == false;
  narrowing.is_closed = !take_all(narrowing.allow) && denies_all;
  try {
    Policy narrowed = tenant.policy;
    narrowing.ApplyTo(narrowed);
    Validate(narrowed);
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    Refuse(400, "{}", error.what());
  }
  return narrowing;
}

void CheckVariables(const std::map<std::string, std::string>& variables) {
  size_t size = 0;
  for (const auto& [name, value] : variables) {
    if (name.empty() || name.contains('=') || (name + value).contains('\0'))
      Refuse(400, "a variable needs a name with no = in it, and cannot hold a NUL");
    size += name.size() + value.size();
  }
  if (size > kLargestVariables)
    Refuse(400, "the variables are larger than {}", FormatSize(kLargestVariables));
}

SandboxRecord ReadNewSandbox(const json::value& body, const Tenant& tenant, Setup setup) {
  RefuseOtherFields(body,
                    "templateID timeout metadata envVars secure allow_internet_access network autoPause "
                    "autoPauseMemory autoResume volumeMounts");
  const json::value& network = Field(body, "network");
  for (auto& [name, value] : ReadMap(body, "envVars", kLargestVariables))
    setup.variables[name] = std::move(value);
  CheckVariables(setup.variables);
  RefuseOtherFields(network, "allowOut denyOut allowPublicTraffic maskRequestHost");
  setup.narrowing = ReadNetwork(network, ReadFlag(body, "allow_internet_access"), tenant, setup.narrowing);
  SandboxRecord record{.setup = std::move(setup),
                       .metadata = ReadMap(body, "metadata", kLargestMetadata),
                       .timeout_ms = ReadTimeout(body, tenant),
                       .pauses_on_timeout = ReadFlag(body, "autoPause").value_or(false),
                       .resumes_on_traffic = ReadFlag(Field(body, "autoResume"), "enabled").value_or(false),
                       .timeout_keeps_memory = ReadFlag(body, "autoPauseMemory").value_or(true),
                       .allows_public_traffic = ReadFlag(network, "allowPublicTraffic").value_or(true),
                       .masked_host = ReadText(network, "maskRequestHost")};
  if (record.masked_host.size() > 255 || !IsMadeOf(record.masked_host, ".-_:${}[]"))
    Refuse(400, "maskRequestHost is no host");
  return record;
}

int64_t ReadTime(const std::string& text) {
  const size_t dot = text.find('.');
  const std::string fraction =
      dot == std::string::npos
          ? ""
          : text.substr(dot + 1, text.find_first_not_of("0123456789", dot + 1) - dot - 1);
  try {
    if (text.contains('T')) return ParseMoment(text) + std::stoi((fraction + "000").substr(0, 3));
  } catch (const Error& error) {
    Refuse(400, "{}", error.what());
  }
  Refuse(400, "a time is written like 2027-01-31T17:00:00Z");
}

std::optional<PortAddress> PortAddress::Parse(std::string_view host) {
  const std::string lower = Lowercase(host.substr(0, host.find(':')));
  const auto labels = Split(lower, '.');
  if (labels.size() < 2) return std::nullopt;
  const std::string_view first = labels.front();
  PortAddress address;
  const auto [dash, error] = std::from_chars(first.begin(), first.end(), address.port);
  const std::string_view rest(dash, first.end());
  if (error != std::errc() || address.port == 0 || !rest.starts_with("-s") || !IsMadeOf(rest.substr(1), "") ||
      rest.size() != 1 + kSandboxIdSize)
    return std::nullopt;
  address.sandbox = rest.substr(1);
  address.token = labels[1];
  return address;
}

}  // namespace cordon::server
