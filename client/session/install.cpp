#include "client/session/install.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/tools.h"
#include "client/host/users.h"
#include "common/base/error.h"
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

void Add(Install& install, const std::string& name, const fs::path& found, bool has_hosts_usr) {
  const fs::path program = fs::canonical(found);
  if (has_hosts_usr && IsWithin(program, "/usr")) {
    install.programs[name] = program;
    return;
  }
  const fs::path package = PackageOf(program);
  const fs::path target = package == program ? fs::path(kInside) / "bin" / name
                                             : fs::path(kInside) / "node_modules" / package.filename();
  install.mounts.push_back({package, target});
  install.programs[name] = package == program ? target : target / program.lexically_relative(package);
}

std::string FirstLine(const fs::path& program) {
  std::string start(128, '\0');
  Check(read(*Open(program, O_RDONLY), start.data(), start.size()), "read {}", program.native());
  return start.substr(0, start.find('\n'));
}

}  // namespace

Install FindInstall(const Environment& environment, const Agent& agent, bool has_hosts_usr) {
  const std::string search_path = SearchPath(environment);
  const auto program = host::FindProgram(agent.name, search_path);
  if (!program)
    Fail(Code::kNotFound, "{} is not on your PATH; install it: {}", agent.name, agent.install_command);
  Install install;
  Add(install, agent.name, *program, has_hosts_usr);

  if (const std::string line = FirstLine(*program); line.starts_with("#!") && line.contains("node")) {
    const auto node =
        host::FindProgram("node", fmt::format("{}:{}", program->parent_path().native(), search_path));
    if (!node) Fail(Code::kNotFound, "{} needs node, which is not on your PATH", program->native());
    Add(install, "node", *node, has_hosts_usr);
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
