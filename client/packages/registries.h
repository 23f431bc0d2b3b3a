#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "common/base/json.h"
#include "common/policy/policy.h"

namespace cordon::client {

// The origin of the rules that Registries adds.
inline constexpr const char* kPackagesOrigin = "--packages";

// What points the package managers inside at the caller's registries. ${NAME} stands for a placeholder.
struct PackageSettings {
  std::map<std::string, std::string> env;
  std::map<std::string, std::string> home_files;
  std::map<std::string, fs::path>
      certificate_files;  // Of the registries' CAs, by the setting that names each.
};

// A registry's credential, and the form in which the gateway sends it.
struct RegistryLogin {
  std::string secret;
  std::string scheme = "Basic";
  std::string username;
};

// A registry as the sandbox sees it.
struct Registry {
  std::string url;  // With no login.
  std::string username;
  std::string placeholder;  // "${NAME}", or empty if it has no credential.

  std::string UrlWithLogin() const;
};

// What each package manager's set-up works with: the caller's own configuration, and the run's rules.
class Registries {
 public:
  // `image` is the root of the run's image, or empty.
  Registries(const Environment& environment, Policy& policy, fs::path image)
      : environment_(&environment), policy_(&policy), image_(std::move(image)) {}

  PackageSettings settings;

  const Environment& environment() const { return *environment_; }
  const fs::path& image() const { return image_; }
  const Policy& policy() const { return *policy_; }
  fs::path Home() const { return environment_->Absolute(environment_->Get("HOME")); }
  fs::path ConfigHome() const;
  bool HasTool(std::string_view name) const;
  // Runs it in the root folder, where there is no project.
  std::string Ask(const std::string& tool, std::vector<std::string> arguments) const;
  // With each ${NAME} replaced by the caller's variable.
  std::string Expanded(std::string_view text) const;

  // Adds a read-only rule for the URL's host. A login in the URL comes before `login`.
  Registry Allow(std::string_view url, RegistryLogin login = {});
  // The same for a host that the caller did not name: it must be public, and gets no credential.
  void AllowPublic(std::string_view url);
  // The login that the caller's ~/.netrc has for the URL's host.
  RegistryLogin NetrcLogin(std::string_view url) const;

 private:
  const Environment* environment_;
  Policy* policy_;
  fs::path image_;
};

// Without a byte order mark or carriage returns. Empty if it is absent, or closed to the caller.
std::string ReadConfigFile(const fs::path& file);
// With every scalar as a string. Null if the file is absent or empty.
json::value ReadYamlFile(const fs::path& file);
// From the text of a netrc file. apt's may have a port and a path after the machine's name.
RegistryLogin LoginInNetrc(std::string_view netrc, std::string_view url);
// Split at any white space.
std::vector<std::string> WordsOf(std::string_view text);

}  // namespace cordon::client
