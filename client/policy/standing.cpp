#include "client/policy/standing.h"

#include <algorithm>

#include "client/policy/file.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

fs::path TrustedCopy(const Environment& environment, const fs::path& project) {
  const fs::path folder = environment.ConfigFolder();
  return folder.empty() ? folder : folder / "trusted" / (Checksum(project.native()) + ".toml");
}

std::optional<std::string> ReadIfThere(const fs::path& file) {
  std::error_code absent;
  return fs::is_regular_file(file, absent) ? std::optional(ReadFile(file, kMaxTomlSize)) : std::nullopt;
}

// A project's file is not even read unless there is a copy of the same size, as anyone may have written it.
bool Holds(const fs::path& file, const std::string& text) {
  std::error_code absent;
  return fs::file_size(file, absent) == text.size() && ReadIfThere(file) == text;
}

bool HasPolicyFile(const std::vector<PolicyLayer>& layers, const fs::path& file) {
  return std::ranges::any_of(layers, [&](const PolicyLayer& layer) {
    return std::ranges::any_of(layer.documents, [&](const PolicyDocument& document) {
      std::error_code absent;
      return fs::equivalent(fs::path(layer.folder) / document.path, file, absent);
    });
  });
}

// A run in a subfolder or a submodule is still held to what was trusted above it. The outermost is first.
std::vector<fs::path> FoldersWithPolicies(const Environment& environment, const fs::path& project) {
  std::vector<fs::path> folders;
  for (fs::path folder = project; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder == project || StatusAt(AT_FDCWD, TrustedCopy(environment, folder)))
      folders.insert(folders.begin(), folder);
  }
  return folders;
}

void AddTrusted(const Environment& environment, const fs::path& project, PolicyLayer& standing) {
  const fs::path file = project / kProjectPolicy;
  const auto trusted = ReadIfThere(TrustedCopy(environment, project));
  if (trusted) standing.documents.push_back({file, *trusted});
  if (trusted && !Holds(file, *trusted)) {
    environment.Notify(
        fmt::format("{} has changed or gone, so the version that you trusted counts; read it, and run "
                    "`cordon trust` there",
                    file.native()));
  } else if (!trusted && StatusAt(AT_FDCWD, file)) {
    environment.Notify(
        fmt::format("{} does not count until you read it, and run `cordon trust` there", file.native()));
  }
}

}  // namespace

fs::path ProjectOf(const Environment& environment, const std::vector<PolicyLayer>& layers) {
  const std::string workspace = OutlineOf(environment, layers).workspace;
  std::error_code absent;
  return fs::canonical(workspace.empty() ? layers.front().folder : workspace, absent);
}

std::vector<PolicyLayer> WithStandingPolicies(const Environment& environment,
                                              std::vector<PolicyLayer> layers) {
  // They could only widen a tier that has no network and no files.
  if (OutlineOf(environment, layers).tier == "untrusted") return layers;
  PolicyLayer standing{layers.front().folder};
  if (const fs::path folder = environment.ConfigFolder();
      !folder.empty() && !HasPolicyFile(layers, folder / "policy.toml")) {
    if (auto text = ReadIfThere(folder / "policy.toml"))
      standing.documents.push_back({folder / "policy.toml", std::move(*text)});
  }
  for (const fs::path& project : FoldersWithPolicies(environment, ProjectOf(environment, layers))) {
    if (!HasPolicyFile(layers, project / kProjectPolicy)) AddTrusted(environment, project, standing);
  }
  if (!standing.documents.empty()) layers.insert(layers.begin(), std::move(standing));
  return layers;
}

void TrustPolicy(const Environment& environment, const fs::path& project, const std::string& text) {
  ParsePolicy(environment, text, project / kProjectPolicy);
  const fs::path copy = TrustedCopy(environment, project);
  if (copy.empty()) Fail("there is nowhere to note what you trust; set HOME");
  MakeFolder(copy.parent_path(), 0700);
  StoreFile(copy, text);
}

bool ForgetPolicy(const Environment& environment, const fs::path& project) {
  std::error_code absent;
  return fs::remove(TrustedCopy(environment, project), absent);
}

void AppendToPolicy(const Environment& environment, const fs::path& project, const std::string& lines) {
  const fs::path file = project / kProjectPolicy;
  const auto trusted = ReadIfThere(TrustedCopy(environment, project));
  if (trusted ? !Holds(file, *trusted) : StatusAt(AT_FDCWD, file).has_value())
    Fail("{} is not as you trusted it; read it, and run `cordon trust` there", file.native());
  const std::string text = trusted.value_or("version = 1\n") + lines;
  TrustPolicy(environment, project, text);
  ReplaceFile(file, text, 0644);
}

}  // namespace cordon::client
