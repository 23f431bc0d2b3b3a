#include "client/credentials/logins.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "client/host/tools.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/llm/sigv4.h"

namespace cordon::client {
namespace {

// More than the gateway's margin, and less than the five minutes within which the vendors' programs renew.
constexpr int64_t kLeastLifeMs = 120'000;
constexpr int64_t kDayMs = 86'400'000;
constexpr std::chrono::seconds kRenewalLimit{25};

struct Login {
  std::string_view name;
  std::string_view command;  // With which a person logs in.
  // For a login in a file: the variable that moves its folder, that folder in the home, and the file's name.
  std::string_view folder_variable;
  std::string_view folder;
  std::string_view file;
  // A command that renews the file, or else one that prints the key.
  std::string_view renewal;
  LlmKey (*read)(const json::value& document, const LlmPolicy& llm);
};

std::optional<int64_t> MomentAt(const json::value& object, std::string_view key, int64_t unit_ms) {
  constexpr double kLatest = 1e13;
  const json::value& moment = Field(object, key);
  if (!moment.is_number()) return std::nullopt;
  return static_cast<int64_t>(std::clamp(NumberOf(moment) * static_cast<double>(unit_ms), 0.0, kLatest));
}

std::string StringAt(const json::value& object, std::string_view key) {
  return std::string(TextOf(Field(object, key)));
}

LlmKey ReadClaude(const json::value& document, const LlmPolicy& /*llm*/) {
  const json::value& login = Field(document, "claudeAiOauth");
  return {.secret = StringAt(login, "accessToken"), .expires_ms = MomentAt(login, "expiresAt", 1)};
}

LlmKey ReadChatGpt(const json::value& document, const LlmPolicy& /*llm*/) {
  const json::value& tokens = Field(document, "tokens");
  LlmKey key{.secret = StringAt(tokens, "access_token")};
  if (const std::string account = StringAt(tokens, "account_id"); !account.empty())
    key.headers["chatgpt-account-id"] = account;
  if (const auto parts = Split(key.secret, '.'); parts.size() == 3) {  // A JWT.
    const std::string claims = FromBase64(Replaced(Replaced(std::string(parts[1]), "-", "+"), "_", "/"));
    key.expires_ms = MomentAt(ParseJson(claims), "exp", 1000);
  }
  return key;
}

LlmKey ReadCodexKey(const json::value& document, const LlmPolicy& /*llm*/) {
  return {.secret = StringAt(document, "OPENAI_API_KEY")};
}

LlmKey ReadGemini(const json::value& document, const LlmPolicy& /*llm*/) {
  return {.secret = StringAt(document, "access_token"), .expires_ms = MomentAt(document, "expiry_date", 1)};
}

// Its tokens last an hour, unless an organisation has shortened that. One that ends sooner is replaced when
// it is rejected.
LlmKey ReadGoogleCloud(const json::value& document, const LlmPolicy& /*llm*/) {
  return {.secret = StringAt(document, "token"), .expires_ms = NowMs() + 1'800'000};
}

LlmKey ReadAzure(const json::value& document, const LlmPolicy& /*llm*/) {
  return {.secret = StringAt(document, "accessToken"), .expires_ms = MomentAt(document, "expires_on", 1000)};
}

// The key that is derived signs only for Bedrock, in one region, until midnight UTC.
LlmKey ReadAws(const json::value& document, const LlmPolicy& llm) {
  if (StringAt(document, "SecretAccessKey").empty()) return {};
  const int64_t now = NowMs();
  const std::string scope =
      fmt::format("{}/{}/bedrock/aws4_request", llm::sigv4::Timestamp(now).substr(0, 8), llm.region);
  LlmKey key{.secret = Base64(llm::sigv4::DeriveKey(StringAt(document, "SecretAccessKey"), scope)),
             .signing_scope = fmt::format("{}/{}", StringAt(document, "AccessKeyId"), scope),
             .expires_ms = now - (now % kDayMs) + kDayMs};
  if (const std::string token = StringAt(document, "SessionToken"); !token.empty())
    key.headers["x-amz-security-token"] = token;
  if (const std::string end = StringAt(document, "Expiration"); !end.empty())
    key.expires_ms = std::min(*key.expires_ms, ParseMoment(end));
  return key;
}

// `claude auth status` will not do: it may exit before it has renewed anything.
constexpr auto kLogins = std::to_array<Login>({
    {"claude", "claude auth login", "CLAUDE_CONFIG_DIR", ".claude", ".credentials.json",
     "claude -p /usage --safe-mode --no-session-persistence", ReadClaude},
    {"codex", "codex login", "CODEX_HOME", ".codex", "auth.json", "codex debug models", ReadChatGpt},
    {"codex-key", "codex login --with-api-key", "CODEX_HOME", ".codex", "auth.json", "", ReadCodexKey},
    {"gemini", "gemini", "", ".gemini", "oauth_creds.json", "gemini --list-extensions", ReadGemini},
    {.name = "aws",
     .command = "aws sso login (with version 2.9 or later)",
     .renewal = "aws configure export-credentials --format process",
     .read = ReadAws},
    {.name = "gcloud",
     .command = "gcloud auth application-default login",
     .renewal = "gcloud auth application-default print-access-token --format=json",
     .read = ReadGoogleCloud},
    {.name = "az",
     .command = "az login",
     .renewal = "az account get-access-token --resource https://cognitiveservices.azure.com --output json",
     .read = ReadAzure},
});

const Login& FindLogin(std::string_view name) {
  const auto* const found = std::ranges::find(kLogins, name, &Login::name);
  if (found == kLogins.end()) Fail("there is no login \"{}\"", name);
  return *found;
}

fs::path FolderOf(const Environment& environment, const Login& login) {
  const std::string moved = environment.Get(login.folder_variable);
  return environment.Absolute(moved.empty() ? fs::path("/") / environment.Get("HOME") / login.folder
                                            : fs::path(moved));
}

// Another user's file counts as absent: under sudo, a renewal would leave it to root.
LlmKey ReadLoginFile(const Environment& environment, const Login& login, const LlmPolicy& llm) {
  const fs::path file = LoginFile(environment, login.name);
  struct stat status{};
  if (stat(file.c_str(), &status) < 0 || status.st_uid != geteuid()) return {};
  return login.read(ParseJson(ReadFile(file, kMiB)), llm);
}

bool IsStale(const LlmKey& key) { return key.expires_ms && *key.expires_ms - NowMs() < kLeastLifeMs; }

Tool RenewalTool(const Environment& environment, const Login& login) {
  const auto words = Split(login.renewal, ' ');
  Tool tool = CallersTool(environment, std::string(words.front()), {words.begin() + 1, words.end()},
                          "use your login");
  tool.folder = "/";  // Away from any project's settings.
  return tool;
}

// The program is never killed, not even by Ctrl-C: between spending a refresh token and storing the next,
// that would log the user out. It shares the lock, so that this holds if Cordon ends first.
void RenewFile(Environment environment, const Login& login, int lock) {
  for (const char* other :
       {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "OPENAI_API_KEY", "CODEX_API_KEY"})
    environment.variables.erase(other);
  environment.variables["NO_BROWSER"] = "true";
  environment.variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1";
  Tool tool = RenewalTool(environment, login);
  tool.descriptors = {kDevNull, kDevNull, kDevNull, lock};
  tool.has_own_session = true;
  Process process = StartTool(tool);
  if (AwaitReadable(process.fd(), After(kRenewalLimit))) {
    flock(lock, LOCK_UN);
  } else {
    process.Detach();
  }
}

LlmKey KeyFromFile(const Environment& environment, const Login& login, const LlmPolicy& llm) {
  LlmKey key = ReadLoginFile(environment, login, llm);
  if (!key.secret.empty() && !IsStale(key)) return key;
  const Fd folder(open(FolderOf(environment, login).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // A refresh token works once, so runs take turns, and all but the first find the work done.
  if (!folder || !TryLock(*folder, LOCK_EX, After(kRenewalLimit))) return key;
  if (IsStale(ReadLoginFile(environment, login, llm))) RenewFile(environment, login, *folder);
  return ReadLoginFile(environment, login, llm);
}

LlmKey KeyFromProgram(const Environment& environment, const Login& login, const LlmPolicy& llm) {
  if (login.name == "aws" && !environment.Get("AWS_ACCESS_KEY_ID").empty()) {
    return ReadAws({{"AccessKeyId", Trim(environment.Get("AWS_ACCESS_KEY_ID"))},
                    {"SecretAccessKey", Trim(environment.Get("AWS_SECRET_ACCESS_KEY"))},
                    {"SessionToken", Trim(environment.Get("AWS_SESSION_TOKEN"))}},
                   llm);
  }
  const Tool tool = RenewalTool(environment, login);
  return login.read(
      ParseJson(RunAsCaller(environment, tool.path, tool.arguments,
                            {.folder = tool.folder, .purpose = "use your login", .limit = kMiB})),
      llm);
}

}  // namespace

bool HasLogin(const Environment& environment, std::string_view login) {
  return IsAgentsLogin(login) && !ReadLoginFile(environment, FindLogin(login), {}).secret.empty();
}

bool IsAgentsLogin(std::string_view login) { return !login.empty() && !FindLogin(login).file.empty(); }

fs::path LoginFile(const Environment& environment, std::string_view login) {
  return FolderOf(environment, FindLogin(login)) / FindLogin(login).file;
}

std::string_view LoginCommand(std::string_view login) { return FindLogin(login).command; }

Environment WithProfile(Environment environment, const LlmPolicy& llm) {
  if (llm.profile.empty()) return environment;
  environment.variables["AWS_PROFILE"] = llm.profile;
  for (const char* other : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"})
    environment.variables.erase(other);
  return environment;
}

LlmKey KeyFromLogin(const Environment& environment, const LlmPolicy& llm) {
  const Login& login = FindLogin(llm.login);
  LlmKey key;
  try {
    key = (login.file.empty() ? KeyFromProgram : KeyFromFile)(WithProfile(environment, llm), login, llm);
  } catch (const Error& error) {
    Fail(Code::kSecretUnavailable, "{}; to log in, run: {}", error.what(), login.command);
  }
  if (key.secret.empty()) {
    throw Error(Code::kSecretUnavailable, fmt::format("you are not logged in; run: {}", login.command),
                {{"login", "absent"}});
  }
  if (key.expires_ms && key.expires_ms <= NowMs()) {
    Fail(Code::kSecretUnavailable, "your login has expired, and `{}` did not renew it; run: {}",
         login.renewal, login.command);
  }
  key.is_renewable = !login.renewal.empty();
  return key;
}

}  // namespace cordon::client
