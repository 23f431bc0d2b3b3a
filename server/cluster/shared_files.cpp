#include "server/cluster/shared_files.h"

namespace cordon::server {

std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    // NFS keeps a removed file that is still open under a hidden name.
    if (entry.extension() != ".new" && !entry.filename().native().starts_with('.'))
      names.push_back(entry.filename());
  }
  return names;
}

std::vector<std::string> DocumentsIn(const fs::path& folder) {
  std::vector<std::string> names = NamesIn(folder);
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".json"); });
  return names;
}

std::optional<std::string> ReadSharedText(const fs::path& file) {
  constexpr int kTries = 5;
  for (int tries = 1;; ++tries) {
    try {
      return ReadFile(file);
    } catch (const Error& error) {
      const std::string cause = error.facts().contains("errno") ? error.facts().at("errno") : "";
      if (cause == "ENOENT") return std::nullopt;
      if (cause != "ESTALE" || tries == kTries) throw;  // Otherwise another host replaced it as we read.
    }
  }
}

}  // namespace cordon::server
