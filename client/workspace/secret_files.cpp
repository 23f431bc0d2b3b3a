#include "client/workspace/secret_files.h"

#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/policy/rules.h"

namespace cordon::client {
namespace {

bool MayHoldPrivateKey(int folder, const std::string& name) {
  const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return errno == EACCES;  // The agent may be able to change its mode.
  std::string start(64 * kKiB, '\0');
  start.resize(std::max<ssize_t>(read(*file, start.data(), start.size()), 0));
  return start.contains("PRIVATE KEY") || start.contains("PuTTY-User-Key");
}

}  // namespace

bool IsSecretFile(int folder, const FolderEntry& entry) {
  const std::string_view name = entry.name;
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  const auto ends = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
  };
  if (entry.type == S_IFDIR) return is({".aws", ".gnupg", ".ssh"});
  if (name.starts_with(".env.") || name.ends_with(".env"))
    return !ends({".example", ".sample", ".template", ".dist", ".defaults", "example.env", "sample.env"});
  if (is({".envrc", ".git-credentials", ".netrc", ".pgpass", ".pypirc"}) || ends({".p12", ".pfx"}))
    return true;
  return (name.starts_with("id_") ||
          ends({".pem", ".key", ".ppk", "_rsa", "_ed25519", "credentials.json"})) &&
         !ends({".py", ".go", ".rs", ".c", ".js", ".ts"}) && MayHoldPrivateKey(folder, entry.name);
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
  std::string lines = Replaced(
      "*.env .env.* !*.example !*.sample !*.template !*.dist !*.defaults !*example.env !*sample.env .envrc "
      ".git-credentials .netrc .pgpass "
      ".pypirc *.p12 *.pfx *.pem *.key *.ppk *_rsa *_ed25519 id_ecdsa id_dsa *credentials.json .aws/ .gnupg/ "
      ".ssh/ ",
      " ", "\n");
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
