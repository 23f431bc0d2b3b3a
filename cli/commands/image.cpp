#include <array>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/image/cache.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

int ImageListCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();
  json::array list;
  std::vector<std::vector<std::string>> rows = {{"DIGEST", "UNPACKED", "FROM"}};
  for (const auto& [digest, unpacked_ms, references] : client::ListImages(OwnEnvironment())) {
    list.push_back({{"digest", "sha256:" + digest},
                    {"unpacked", FormatTime(unpacked_ms)},
                    {"from", json::array(references.begin(), references.end())}});
    rows.push_back(
        {digest.substr(0, 12), FormatTime(unpacked_ms), references.empty() ? "-" : Join(references, ", ")});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
  return 0;
}

int ImagePullCommand(Arguments& arguments) {
  std::string image;
  arguments.Required("IMAGE", image, "As --image takes it");
  arguments.Parse();
  client::PullImage(OwnEnvironment(), client::NormalImage(OwnEnvironment(), image));
  return 0;
}

int ImageRemoveCommand(Arguments& arguments) {
  std::vector<std::string> images;
  arguments.Required("IMAGE", images, "A reference or a digest");
  arguments.Parse();
  for (const std::string& image : images) client::RemoveImage(OwnEnvironment(), image);
  return 0;
}

}  // namespace

int ImageCommand(Arguments& arguments) {
  return arguments.RunOneOf(std::to_array<Subcommand>({
      {"ls", "List them", ImageListCommand},
      {"pull", "Unpack one now, or bring it up to date", ImagePullCommand},
      {"rm", "Remove them", ImageRemoveCommand},
  }));
}

}  // namespace cordon::cli
