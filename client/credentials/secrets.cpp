#include "client/credentials/secrets.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/tools.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/host/requirements.h"
#include "common/sys/process.h"

namespace cordon::client {
namespace {

constexpr size_t kMaxSecret = 64 * kKiB;

std::string FromVariable(const Environment& environment, const std::string& name, std::string_view purpose) {
  std::string value = environment.Get(name);
  if (!value.empty()) return value;
  Fail(Code::kSecretUnavailable, "{} is missing: set {}{}", purpose, name,
       geteuid() == 0 ? SudoAdvice(name) : "");
}

std::string ReadRaw(const Environment& environment, const SecretSource& source, std::string_view purpose) {
  if (!source.env.empty()) return FromVariable(environment, source.env, purpose);
  if (!source.value.empty()) return source.value;
  if (const auto& words = source.command; !words.empty()) {
    // It may ask for a passphrase or a touch, so it has no time limit.
    return RunAsCaller(
        environment, words.front(), {words.begin() + 1, words.end()},
        {.purpose = fmt::format("get {}", purpose), .limit = kMaxSecret, .time_limit = std::nullopt});
  }
  try {
    return ReadFile(source.file, kMaxSecret);
  } catch (const Error& error) {
    Fail(Code::kSecretUnavailable, "cannot get {}: {}", purpose, error.what());
  }
}

}  // namespace

std::string SudoAdvice(std::string_view variable) {
  return fmt::format(". Note that sudo drops variables; keep it with: sudo --preserve-env={} cordon …",
                     variable);
}

std::string ReadSecret(const Environment& environment, const SecretSource& source, std::string_view purpose) {
  const std::string raw = ReadRaw(environment, source, purpose);
  const std::string_view secret = Trim(WithoutByteOrderMark(raw));
  if (secret.empty()) Fail(Code::kSecretUnavailable, "{} is empty", purpose);
  return std::string(secret);
}

std::string ReadKey(const Environment& environment, const SecretSource& source, std::string_view purpose) {
  std::string key = ReadSecret(environment, source, purpose);
  if (!std::ranges::all_of(key, [](unsigned char c) { return c >= ' ' && c <= '~'; })) {
    Fail(Code::kSecretUnavailable, "{} must be one line of ASCII, with nothing but the key on it", purpose);
  }
  return key;
}

}  // namespace cordon::client
