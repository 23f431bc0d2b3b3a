// A devcontainer.json. Whoever wrote the repository wrote it, so it may say what runs inside the sandbox, and
// can name nothing of the host's.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "common/base/json.h"

namespace cordon::client {

class DevContainer {
 public:
  static bool IsOne(const fs::path& file) { return file.native().ends_with("devcontainer.json"); }
  // Tells the caller what it asks for and does not get.
  DevContainer(const Environment& environment, const fs::path& file);

  // A registry's reference.
  const std::string& image() const { return image_; }
  // Puts its variables on top of the image's. `workspace` is a path inside.
  void AddVariables(const fs::path& workspace, std::map<std::string, std::string>& variables) const;
  // A command that runs its set-up commands, and then `command`.
  std::vector<std::string> AfterSetUp(std::vector<std::string> command, const fs::path& workspace,
                                      const std::map<std::string, std::string>& variables) const;

 private:
  json::value settings_;
  std::string image_;
};

}  // namespace cordon::client
