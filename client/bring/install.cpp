#include "client/bring/install.h"

#include <unistd.h>

#include <algorithm>

#include "client/bring/toolchains.h"
#include "client/host/tools.h"
#include "client/host/users.h"
#include "client/workspace/secret_files.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/host/requirements.h"

namespace cordon::client {
namespace {

constexpr const char* kInside = "/opt/agent";

// The PATH, then the places where installers put things, which sudo and cron leave out of it.
std::string SearchPath(const Environment& environment) {
  const auto behind_sudo = FindUser(environment.Get("SUDO_USER"));
  const fs::path home = behind_sudo ? behind_sudo->home : environment.Get("HOME");
  std::vector<std::string> folders = {environment.Get("PATH")};
  for (const char* usual : {".local/bin", ".npm-global/bin", ".bun/bin"}) folders.push_back(home / usual);

  std::vector<std::string> nvm;
  std::error_code absent;
  for (const fs::path& version : fs::directory_iterator("/" / home / ".nvm/versions/node", absent))
    nvm.push_back(version / "bin");
  std::ranges::sort(
      nvm, [](const auto& left, const auto& right) { return strverscmp(left.c_str(), right.c_str()) > 0; });
  folders.insert(folders.end(), nvm.begin(), nvm.end());
  return Join(folders, ":");
}

// What a program needs around it: for one from npm, its scope, which also holds the package for this
// platform.
fs::path PackageOf(const fs::path& program) {
  for (fs::path path = program; path.has_relative_path(); path = path.parent_path()) {
    if (path.parent_path().filename() == "node_modules") return path;
  }
  return program;
}

// Adds the package's dependencies that lie beside it, as they do in any install but npm's global one.
void AddHoisted(const fs::path& modules, const fs::path& package, std::set<fs::path>& found) {
  const json::value manifest = ParseJson(ReadSmallFile(AT_FDCWD, package / "package.json"));
  const json::object* dependencies = Field(manifest, "dependencies").if_object();
  for (const auto& dependency : dependencies ? *dependencies : json::object()) {
    const std::string name = dependency.key();
    if (IsPlainPath(name) && !fs::exists(package / "node_modules" / name) && fs::exists(modules / name) &&
        found.insert(modules / name).second)
      AddHoisted(modules, modules / name, found);
  }
}

// As mounts are few, a package that needs many gets the whole node_modules.
void ShowPackage(Install& install, const fs::path& program, const fs::path& scope) {
  constexpr size_t kMostPackages = 16;
  const fs::path modules = scope.parent_path();
  const bool is_scoped = scope.filename().native().starts_with('@');
  std::set<fs::path> needed;
  AddHoisted(modules, is_scoped ? scope / *program.lexically_relative(scope).begin() : scope, needed);
  std::erase_if(needed, [&](const fs::path& package) { return IsWithin(package, scope); });
  needed.insert(scope);
  if (needed.size() > kMostPackages) needed = {modules};
  for (const fs::path& source : needed)
    install.mounts.push_back({source, kInside / source.lexically_relative(modules.parent_path())});
}

// A version manager's shim needs all of the manager, so we ask which program it stands for.
std::optional<fs::path> FindBehindShims(const Environment& environment, const std::string& name,
                                        const std::string& search_path) {
  auto found = host::FindProgram(name, search_path);
  for (const auto& [ending, manager] : {std::pair{"mise/shims", "mise"},
                                        {"asdf/shims", "asdf"},
                                        {"pyenv/shims", "pyenv"},
                                        {"nodenv/shims", "nodenv"},
                                        {"volta/bin", "volta"}}) {
    if (found && found->parent_path().native().ends_with(ending))
      return Trim(RunAsCaller(environment, manager, {"which", name}, {.purpose = "find " + name}));
  }
  return found;
}

// A link there may be a repository's or an agent's, and must not choose what is mounted.
bool IsWritableByRuns(const fs::path& path, const Policy& policy) {
  const fs::path folder = fs::weakly_canonical(path);
  return (!policy.workspace.path.empty() && IsWithin(folder, policy.workspace.path)) ||
         std::ranges::any_of(policy.mounts, [&](const Mount& mount) {
           return mount.writable && IsWithin(folder, fs::weakly_canonical(mount.source));
         });
}

// A program from pipx or `uv tool` works only in its virtual environment, at that one's own path.
bool ShowVirtualEnvironment(Install& install, const fs::path& program, const Policy& policy) {
  const fs::path folder = program.parent_path().parent_path();
  if (!fs::exists(folder / "pyvenv.cfg") || !ShowAtOwnPath(folder, policy, install.mounts)) return false;
  const fs::path prefix = fs::canonical(folder / "bin/python").parent_path().parent_path();
  // Not a prefix such as ~/.local, which holds much besides Python.
  if (!IsWritableByRuns(folder, policy) && !prefix.filename().native().starts_with('.'))
    ShowAtOwnPath(prefix, policy, install.mounts);
  return true;
}

void Add(Install& install, const std::string& name, const fs::path& found, const Policy& policy) {
  const fs::path program = fs::canonical(found);
  const bool is_shown = std::ranges::any_of(policy.mounts, [&](const Mount& mount) {
    return mount.source == mount.target && IsWithin(program, mount.target);
  });
  const bool is_there = is_shown || (policy.image.empty() && IsWithin(program, "/usr"));
  const bool is_in_writable_folder = IsWritableByRuns(found.parent_path(), policy) ||
                                     IsWritableByRuns(found.parent_path().parent_path(), policy);
  if (!is_there && is_in_writable_folder && !IsWritableByRuns(program, policy)) {
    Fail(
        "{} is a link in a folder that runs can write to, and leads to {}; put your own {} first on the PATH",
        found.native(), program.native(), name);
  }
  if (is_there || ShowVirtualEnvironment(install, program, policy)) {
    install.programs[name] = program;
    return;
  }
  // A program from conda finds its libraries beside it, wherever that is.
  if (const fs::path prefix = program.parent_path().parent_path(); fs::exists(prefix / "conda-meta")) {
    install.mounts.push_back({prefix, fs::path(kInside) / name});
    install.programs[name] = fs::path(kInside) / name / program.lexically_relative(prefix);
    return;
  }
  const fs::path package = PackageOf(program);
  if (package == program) {
    install.mounts.push_back({program, install.programs[name] = fs::path(kInside) / "bin" / name});
    return;
  }
  ShowPackage(install, program, package);
  install.programs[name] = kInside / program.lexically_relative(package.parent_path().parent_path());
}

std::string FirstLine(const fs::path& program) {
  std::string start(128, '\0');
  Check(read(*Open(program, O_RDONLY), start.data(), start.size()), "read {}", program.native());
  return start.substr(0, start.find('\n'));
}

}  // namespace

Install FindInstall(const Environment& environment, const Agent& agent, const Policy& policy) {
  const std::string search_path = SearchPath(environment);
  Install install;
  std::optional<fs::path> program;
  for (const Agent::Program& choice : agent.programs) {
    if (!program) program = FindBehindShims(environment, install.program = choice.name, search_path);
  }
  if (!program) {
    std::vector<std::string> names(agent.programs.size());
    std::ranges::transform(agent.programs, names.begin(), &Agent::Program::name);
    Fail(Code::kNotFound, "{} is not on your PATH; install it{}{}", Join(names, " or "),
         agent.install_command.empty() ? "" : ": ", agent.install_command);
  }
  Add(install, install.program, *program, policy);

  if (const std::string line = FirstLine(*program); line.starts_with("#!") && line.contains("node")) {
    const auto node =
        FindBehindShims(environment, "node",
                        host::FindProgram(install.program, environment.Get("PATH"))
                            ? search_path
                            : fmt::format("{}:{}", program->parent_path().native(), search_path));
    if (!node) Fail(Code::kNotFound, "{} needs node, which is not on your PATH", program->native());
    Add(install, "node", *node, policy);
  }
  return install;
}

std::string InstalledVersion(const Environment& environment, const std::string& program) {
  try {
    const std::string text = RunAsCaller(environment, program, {"--version"}, {.folder = "/", .quiet = true});
    const std::string rest = text.substr(std::min(text.find_first_of("0123456789"), text.size()));
    return rest.substr(0, rest.find_last_not_of('.', rest.find_first_not_of("0123456789.") - 1) + 1);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace cordon::client
