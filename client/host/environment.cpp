#include "client/host/environment.h"

#include "common/base/error.h"

namespace cordon::client {

std::string Environment::Get(std::string_view name) const {
  const auto found = variables.find(name);
  return found == variables.end() ? "" : found->second;
}

fs::path Environment::Absolute(const fs::path& path) const {
  if (path.is_relative() && folder.empty())
    Fail("cannot find {}, as there is no current folder; give an absolute path", path.native());
  return folder / path;
}

std::string Environment::HostPath(std::string_view text, const fs::path& base) const {
  if (text.empty()) Fail("the path is empty");
  const bool from_home = text == "~" || text.starts_with("~/");
  return Absolute(base / (from_home ? Get("HOME") + std::string(text.substr(1)) : std::string(text)));
}

fs::path Environment::ConfigFolder() const {
  if (Get("XDG_CONFIG_HOME").starts_with('/')) return fs::path(Get("XDG_CONFIG_HOME")) / "cordon";
  return Get("HOME").starts_with('/') ? fs::path(Get("HOME")) / ".config/cordon" : fs::path();
}

void Environment::Notify(const std::string& line) const {
  if (on_notice) on_notice(line);
}

}  // namespace cordon::client
