#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"

namespace cordon::client {

void SetUpCargo(Registries& registries) {
  const std::string chosen = registries.environment().Get("CARGO_HOME");
  const fs::path file =
      (chosen.empty() ? registries.Home() / ".cargo" : registries.environment().Absolute(chosen)) /
      "config.toml";
  std::string& inside = registries.settings.home_files[".cargo/config.toml"];
  bool replaces_default = false;
  const auto read_source = [&](const std::string& name, const Setting& table) {
    table.ForEachEntry([&](const std::string& key, const Setting& value) {
      if (key != "replace-with" && key != "registry" && key != "index") return;
      std::string text = value.Text();
      if (key == "replace-with") {
        replaces_default = replaces_default || name == "crates-io";
      } else if (text.starts_with("sparse+")) {
        text = "sparse+" + registries.Allow(text.substr(7)).UrlWithLogin();
      } else {
        Fail("only a sparse registry can be read without git");
      }
      inside += fmt::format("{} = {}\n", key, ToJson(json::string(text)));
    });
  };
  ReadToml(ReadConfigFile(file), file.native(), [&](const Setting& top) {
    top.ForEachEntry([&](const std::string& kind, const Setting& tables) {
      if (kind != "source" && kind != "registries") return;
      tables.ForEachEntry([&](const std::string& name, const Setting& table) {
        inside += fmt::format("[{}.{}]\n", kind, ToJson(json::string(name)));
        read_source(name, table);
      });
    });
  });
  if (replaces_default) return;
  for (const char* url : {"https://index.crates.io", "https://static.crates.io"}) registries.Allow(url);
}

}  // namespace cordon::client
