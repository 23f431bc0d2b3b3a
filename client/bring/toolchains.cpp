#include "client/bring/toolchains.h"

#include <algorithm>
#include <array>

#include "client/host/tools.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/host/requirements.h"

namespace cordon::client {
namespace {

struct Layout {
  std::string_view name;
  std::string_view glob;      // Of a folder on the PATH.
  int levels_up;              // From there to the toolchain's own folder.
  std::string_view variable;  // That names that folder.
};

constexpr auto kLayouts = std::to_array<Layout>({
    {"nvm", "*nvm/versions/node/*/bin", 1},
    {"pyenv", "*pyenv/shims", 1, "PYENV_ROOT"},
    {"pyenv", "*pyenv/bin", 1, "PYENV_ROOT"},
    {"pyenv", "*pyenv/versions/*/bin", 1},
    {"rustup", "*cargo/bin", 0},
    {"mise", "*/mise/installs/*/bin", 1},
    {"mise", "*/mise/installs/*", 0},
    {"sdkman", "*sdkman/candidates/java/*/bin", 1, "JAVA_HOME"},
    {"sdkman", "*sdkman/candidates/*/bin", 1},
});

std::optional<Layout> LayoutOf(const fs::path& folder) {
  const auto* known = std::ranges::find_if(
      kLayouts, [&](const Layout& layout) { return MatchesGlob(layout.glob, folder.native()); });
  if (known != kLayouts.end()) return *known;
  if (folder.filename() == "bin" && StatusAt(AT_FDCWD, folder.parent_path() / "conda-meta"))
    return Layout{"conda", "", 1};
  return std::nullopt;
}

// mise's shims need its settings and its cache, so they give way to the folders that they stand for.
std::vector<fs::path> FoldersOnPath(const Environment& environment, const Policy& policy) {
  std::vector<fs::path> folders;
  for (const std::string path = environment.Get("PATH"); const std::string_view folder : Split(path, ':')) {
    if (!folder.starts_with('/')) continue;
    if (!folder.ends_with("/mise/shims")) {
      folders.push_back((fs::path(folder) / "").lexically_normal().parent_path());
      continue;
    }
    try {
      const std::string listed =
          RunAsCaller(environment, "mise", {"bin-paths"}, {.folder = policy.workspace.path, .quiet = true});
      for (const std::string_view line : Split(Trim(listed), '\n')) folders.emplace_back(line);
    } catch (const Error& error) {
      environment.Notify(fmt::format("mise's tools are not brought: {}", error.what()));
    }
  }
  return folders;
}

fs::path FolderFrom(const Environment& environment, std::string_view variable, const char* in_home) {
  return environment.Get(variable).empty() ? fs::path(environment.Get("HOME")) / in_home
                                           : fs::path(environment.Get(variable));
}

// uv shares its folder with the user's own scripts. A virtual environment links to one of its Pythons.
void AddUv(const Environment& environment, const Policy& policy, Toolchains& found) {
  const auto uv = host::FindProgram("uv", environment.Get("PATH"));
  if (!uv || IsWithin(*uv, "/usr") || !ShowAtOwnPath(*uv, policy, found.mounts)) return;
  found.names.emplace("uv");
  ShowAtOwnPath(uv->parent_path() / "uvx", policy, found.mounts);
  if (std::ranges::count(found.path, uv->parent_path().native()) == 0)
    found.path.push_back(uv->parent_path());
  const fs::path pythons = FolderFrom(environment, "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python");
  if (ShowAtOwnPath(pythons, policy, found.mounts)) found.env["UV_PYTHON_INSTALL_DIR"] = pythons;
}

}  // namespace

bool ShowAtOwnPath(const fs::path& path, const Policy& policy, std::vector<Mount>& mounts) {
  const auto holds_it = [&](const fs::path& other) { return !other.empty() && IsWithin(path, other); };
  const auto overlaps = [&, &outer = path](const fs::path& other) {
    return holds_it(other) || (!other.empty() && IsWithin(other, outer));
  };
  if (holds_it(policy.workspace.path) || (holds_it("/usr") && policy.image.empty()) ||
      std::ranges::any_of(mounts, holds_it, &Mount::target))
    return true;
  std::error_code absent;
  const Mount mount{fs::canonical(path, absent), path};
  if (absent || overlaps(policy.workspace.path) ||
      std::ranges::any_of(policy.mounts, overlaps, &Mount::target) ||
      std::ranges::any_of(policy.caches, overlaps, &Cache::target))
    return false;
  try {
    Validate(mount);
  } catch (const Error&) {
    return false;
  }
  std::erase_if(mounts, [&](const Mount& other) { return IsWithin(other.target, path); });
  mounts.push_back(mount);
  return true;
}

Toolchains Toolchains::Find(const Environment& environment, const Policy& policy) {
  Toolchains found;
  const auto show = [&](const fs::path& path) { return ShowAtOwnPath(path, policy, found.mounts); };
  for (const fs::path& folder : FoldersOnPath(environment, policy)) {
    const bool is_there = IsWithin(folder, "/usr") ||
                          (!policy.workspace.path.empty() && IsWithin(folder, policy.workspace.path));
    if (const auto layout = is_there ? std::nullopt : LayoutOf(folder)) {
      const fs::path root = layout->levels_up == 0 ? folder : folder.parent_path();
      if (!show(root)) continue;
      found.names.emplace(layout->name);
      if (!layout->variable.empty()) found.env.try_emplace(std::string(layout->variable), root);
    } else if (!is_there) {
      continue;
    }
    if (std::ranges::count(found.path, folder.native()) == 0) found.path.push_back(folder);
    if (folder.parent_path() == environment.Get("VIRTUAL_ENV"))
      found.env["VIRTUAL_ENV"] = folder.parent_path();
  }

  if (const fs::path rustup = FolderFrom(environment, "RUSTUP_HOME", ".rustup");
      found.names.contains("rustup") && show(rustup))
    found.env["RUSTUP_HOME"] = rustup;
  AddUv(environment, policy, found);
  for (const char* name : {"PYENV_VERSION", "RUSTUP_TOOLCHAIN"}) {
    if (!environment.Get(name).empty()) found.env[name] = environment.Get(name);
  }
  return found;
}

// A search of every file would take longer than the run's start.
std::vector<Cover> ToolchainCovers(const fs::path& folder) {
  std::vector<std::string> prefixes = {""};
  for (const char* inner : {"envs", "versions"}) {
    std::error_code absent;
    for (const fs::path& each : fs::directory_iterator(folder / inner, absent))
      prefixes.push_back(fmt::format("{}/{}/", inner, each.filename().native()));
  }
  std::vector<Cover> covers;
  for (const std::string& prefix : prefixes) {
    for (const char* name : {".condarc", ".mambarc", "condarc", "condarc.d", "conda-meta/history",
                             "conda-meta/state", "etc/conda/activate.d/env_vars.sh", "etc/npmrc",
                             "lib/node_modules/npm/npmrc", "etc/pip.conf", "pip.conf", "pkgs"}) {
      // An empty file, as a tool may give up on one that it cannot read.
      if (const auto status = StatusAt(AT_FDCWD, folder / (prefix + name))) {
        covers.push_back(
            {prefix + name, S_ISDIR(status->st_mode) ? Cover::Kind::kHidden : Cover::Kind::kReplaced});
      }
    }
  }
  if (StatusAt(AT_FDCWD, folder / "conf/settings.xml"))
    covers.push_back({"conf/settings.xml", Cover::Kind::kReplaced, "<settings/>\n"});
  return covers;
}

}  // namespace cordon::client
