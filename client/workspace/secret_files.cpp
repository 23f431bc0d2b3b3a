#include "client/workspace/secret_files.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/workspace/name_patterns.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

enum class Secret : uint8_t {
  kFolder,
  kEnv,  // Unless it is a template.
  kAlways,
  kKey,  // If it holds a private key.
};

struct SecretName {
  std::string_view pattern;  // As NamePatterns takes it.
  Secret kind;
};

// The first that matches decides.
constexpr auto kSecretNames = std::to_array<SecretName>({
    {".aws", Secret::kFolder},
    {".azure", Secret::kFolder},
    {".config/gcloud", Secret::kFolder},
    {".gnupg", Secret::kFolder},
    {".password-store", Secret::kFolder},
    {".ssh", Secret::kFolder},
    {"*.env", Secret::kEnv},
    {".env.*", Secret::kEnv},
    {".env-*", Secret::kEnv},
    {".env_*", Secret::kEnv},
    {".envrc*", Secret::kEnv},
    {".dev.vars*", Secret::kEnv},
    {".claude/.credentials.json", Secret::kAlways},
    {".claude.json", Secret::kAlways},
    {".codex/auth.json", Secret::kAlways},
    {".gemini/oauth_creds.json", Secret::kAlways},
    {"opencode/auth.json", Secret::kAlways},
    {"github-copilot/apps.json", Secret::kAlways},
    {"gh/hosts.yml", Secret::kAlways},
    {"glab-cli/config.yml", Secret::kAlways},
    {".docker/config.json", Secret::kAlways},
    {".dockercfg", Secret::kAlways},
    {"containers/auth.json", Secret::kAlways},
    {".kube/config", Secret::kAlways},
    {"kubeconfig", Secret::kAlways},
    {"*.kubeconfig", Secret::kAlways},
    {".cargo/credentials", Secret::kAlways},
    {".cargo/credentials.toml", Secret::kAlways},
    {".gem/credentials", Secret::kAlways},
    {"huggingface/token", Secret::kAlways},
    {".terraformrc", Secret::kAlways},
    {"credentials.tfrc.json", Secret::kAlways},
    {"*.tfstate", Secret::kAlways},
    {".vault-token", Secret::kAlways},
    {".s3cfg", Secret::kAlways},
    {".my.cnf", Secret::kAlways},
    {"application_default_credentials.json", Secret::kAlways},
    {".git-credentials", Secret::kAlways},
    {".netrc", Secret::kAlways},
    {".pgpass", Secret::kAlways},
    {".pypirc", Secret::kAlways},
    {"*.p12", Secret::kAlways},
    {"*.pfx", Secret::kAlways},
    {"*.pem", Secret::kKey},
    {"*.key", Secret::kKey},
    {"*.ppk", Secret::kKey},
    {"*_rsa", Secret::kKey},
    {"*_ed25519", Secret::kKey},
    {"*credentials.json", Secret::kKey},
    {"id_*", Secret::kKey},
});
constexpr auto kEnvTemplates =
    std::to_array<std::string_view>({".example", ".sample", ".template", ".dist", ".defaults", "example.env",
                                     "sample.env", "-example", "-sample", "_example", "_sample"});
constexpr auto kSourceFiles = std::to_array<std::string_view>({".py", ".go", ".rs", ".c", ".js", ".ts"});
// An editor's or a tool's copy of a secret file is one too.
constexpr auto kBackups =
    std::to_array<std::string_view>({"~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".swp"});

std::string_view WithoutBackupMarks(std::string_view name) {
  if (name.starts_with('#')) name.remove_prefix(1);
  for (const std::string_view mark : kBackups) {
    if (name.ends_with(mark)) name.remove_suffix(mark.size());
  }
  return name;
}

bool MayHoldPrivateKey(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return errno == EACCES;  // The agent may be able to change its mode.
  std::string start(64 * kKiB, '\0');
  start.resize(std::max<ssize_t>(read(*file, start.data(), start.size()), 0));
  return start.contains("PRIVATE KEY") || start.contains("PuTTY-User-Key");
}

}  // namespace

bool IsSecretFile(int folder, std::string_view folder_path, const FolderEntry& entry) {
  static const NamePatterns kPatterns = [] {
    std::vector<std::string_view> patterns(kSecretNames.size());
    std::ranges::transform(kSecretNames, patterns.begin(), &SecretName::pattern);
    return NamePatterns(patterns);
  }();
  const std::string_view name = WithoutBackupMarks(entry.name);
  const auto index = kPatterns.Find(folder_path, name);
  if (!index) return false;
  const Secret kind = kSecretNames.at(*index).kind;
  const auto ends_it = [&](std::string_view end) { return name.ends_with(end); };
  if (kind == Secret::kFolder) return entry.type != S_IFREG;
  if (entry.type == S_IFDIR) return false;
  if (kind == Secret::kEnv) return std::ranges::none_of(kEnvTemplates, ends_it);
  return kind == Secret::kAlways ||
         (std::ranges::none_of(kSourceFiles, ends_it) && MayHoldPrivateKey(folder, entry.name));
}

std::string ReadSmallFile(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file && S_ISREG(StatusOf(*file).st_mode) ? ReadAll(*file, name, 16 * kMiB) : "";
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

std::string HiddenFilesForGit(const std::vector<Cover>& covers) {
  std::string lines;
  for (const Cover& cover : covers) {
    if (cover.kind != Cover::Kind::kHidden) continue;
    lines += '/';
    for (const char letter : cover.path)
      lines += letter == '\n' ? "?" : std::string(IsMadeOf({&letter, 1}, "/") ? "" : "\\") + letter;
    lines += '\n';
  }
  return lines;
}

std::string NormalGlob(std::string_view glob, const fs::path& workspace) {
  std::string normal = fs::path(Trim(glob)).lexically_normal();
  const bool is_placed = Trim(glob).starts_with("./");
  for (const std::string& top : {workspace.native() + "/", std::string("/work/")}) {
    if (top != "/" && normal.starts_with(top)) normal.erase(0, top.size() - 1);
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
