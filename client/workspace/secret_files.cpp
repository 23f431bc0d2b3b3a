#include "client/workspace/secret_files.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

enum class Secret : uint8_t {
  kFolder,
  kEnv,  // Unless it is a template.
  kAlways,
  kLikelyKey,    // If it holds a private key.
  kPossibleKey,  // The same, but too common a name for git to ignore unseen.
};

struct SecretName {
  std::string_view pattern;  // With at most one *, at either end.
  Secret kind;
};

// The first that matches decides.
constexpr auto kSecretNames = std::to_array<SecretName>({
    {".aws", Secret::kFolder},
    {".gnupg", Secret::kFolder},
    {".ssh", Secret::kFolder},
    {"*.env", Secret::kEnv},
    {".env.*", Secret::kEnv},
    {".envrc", Secret::kAlways},
    {".git-credentials", Secret::kAlways},
    {".netrc", Secret::kAlways},
    {".pgpass", Secret::kAlways},
    {".pypirc", Secret::kAlways},
    {"*.p12", Secret::kAlways},
    {"*.pfx", Secret::kAlways},
    {"*.pem", Secret::kLikelyKey},
    {"*.key", Secret::kLikelyKey},
    {"*.ppk", Secret::kLikelyKey},
    {"*_rsa", Secret::kLikelyKey},
    {"*_ed25519", Secret::kLikelyKey},
    {"id_ecdsa", Secret::kLikelyKey},
    {"id_dsa", Secret::kLikelyKey},
    {"*credentials.json", Secret::kLikelyKey},
    {"id_*", Secret::kPossibleKey},
});
constexpr auto kEnvTemplates = std::to_array<std::string_view>(
    {"*.example", "*.sample", "*.template", "*.dist", "*.defaults", "*example.env", "*sample.env"});
constexpr auto kSourceFiles =
    std::to_array<std::string_view>({"*.py", "*.go", "*.rs", "*.c", "*.js", "*.ts"});

// Quicker than MatchesGlob, as it is tried on every file of a workspace.
bool MatchesName(std::string_view pattern, std::string_view name) {
  if (pattern.starts_with('*')) return name.ends_with(pattern.substr(1));
  return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
}

bool MayHoldPrivateKey(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return errno == EACCES;  // The agent may be able to change its mode.
  std::string start(64 * kKiB, '\0');
  start.resize(std::max<ssize_t>(read(*file, start.data(), start.size()), 0));
  return start.contains("PRIVATE KEY") || start.contains("PuTTY-User-Key");
}

}  // namespace

bool IsSecretFile(int folder, const FolderEntry& entry) {
  const auto matches = [&](std::string_view pattern) { return MatchesName(pattern, entry.name); };
  const auto* known = std::ranges::find_if(kSecretNames, [&](const SecretName& secret) {
    return (secret.kind == Secret::kFolder) == (entry.type == S_IFDIR) && matches(secret.pattern);
  });
  if (known == kSecretNames.end()) return false;
  if (known->kind == Secret::kEnv) return std::ranges::none_of(kEnvTemplates, matches);
  if (known->kind == Secret::kFolder || known->kind == Secret::kAlways) return true;
  return std::ranges::none_of(kSourceFiles, matches) && MayHoldPrivateKey(folder, entry.name);
}

std::string WithoutCredentials(std::string_view text) {
  std::vector<std::string> kept;
  for (const std::string_view line : Split(text, '\n')) {
    const std::string key = Lowercase(Trim(line.substr(0, line.find('='))));
    const bool is_credential = line.contains('=') && !line.contains("=${") &&
                               (key.ends_with("extraheader") || key.ends_with("token") ||
                                key.ends_with("_auth") || key.ends_with("password") ||
                                key.ends_with("pass") || (key == "helper" && line.contains("password=")));
    if (is_credential) continue;
    std::string& clean = kept.emplace_back(line);
    for (size_t at = 0; (at = clean.find("http", at)) != std::string::npos &&
                        (at = clean.find("://", at)) != std::string::npos;) {
      at += 3;
      const size_t login =
          std::string_view(clean).substr(at, clean.find_first_of("/ \"", at) - at).rfind('@');
      clean.erase(at, login + 1);
    }
  }
  return Join(kept, "\n");
}

std::string HiddenFilesForGit(const CoverList& found) {
  std::string lines;
  for (const Cover& cover : found.covers) {
    if (cover.kind != Cover::Kind::kHidden) continue;
    lines += '/';
    for (const char letter : cover.path)
      lines += letter == '\n' ? "?" : std::string(IsMadeOf({&letter, 1}, "/") ? "" : "\\") + letter;
    lines += '\n';
  }
  return lines;
}

std::string HiddenFilesForGit(const Workspace& workspace) {
  std::string lines;
  const auto add = [&](Secret kind) {
    for (const SecretName& secret : kSecretNames) {
      if (secret.kind == kind)
        lines += fmt::format("{}{}\n", secret.pattern, kind == Secret::kFolder ? "/" : "");
    }
  };
  add(Secret::kEnv);
  for (const std::string_view pattern : kEnvTemplates) lines += fmt::format("!{}\n", pattern);
  for (const Secret kind : {Secret::kAlways, Secret::kLikelyKey, Secret::kFolder}) add(kind);
  for (const auto& glob : workspace.show) lines += "!" + glob + "\n";
  for (const auto& glob : workspace.hide) lines += glob + "\n";
  return lines;
}

std::string NormalGlob(std::string_view glob, const fs::path& workspace) {
  std::string normal = fs::path(Trim(glob)).lexically_normal();
  const bool is_placed = Trim(glob).starts_with("./");
  for (const std::string& top : {workspace.native() + "/", std::string("/work/")}) {
    if (normal.starts_with(top)) normal.erase(0, top.size() - 1);
  }
  if (normal.ends_with("/**")) normal.resize(normal.size() - 3);
  if (normal.ends_with('/')) normal.pop_back();
  if (normal.empty() || normal == "." || normal.starts_with("..") ||
      normal.find_first_of("?[{") != std::string::npos) {
    Fail(
        "\"{}\" can match no file; write one glob for each item, below the workspace, with * and ** as the "
        "only wildcards",
        glob);
  }
  return !normal.starts_with('/') && (is_placed || normal.contains('/')) ? "/" + normal : normal;
}

bool MatchesFileGlob(const std::string& glob, std::string_view path) {
  if (!glob.starts_with('/')) return MatchesGlob(glob, path.substr(path.rfind('/') + 1));
  return MatchesPath(glob, path) || (glob.contains("/**/") && MatchesPath(Replaced(glob, "/**/", "/"), path));
}

}  // namespace cordon::client
