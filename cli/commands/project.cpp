// The commands for a project's own policy.
#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/authoring/starter.h"
#include "client/policy/standing.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"

namespace cordon::cli {
namespace {

void PrintPolicy(std::string_view text) {
  const std::string plain = Replaced(Replaced(std::string(Trim(text)), "\r\n", "\n"), "\t", "  ");
  for (const std::string_view line : Split(plain, '\n')) Print(Printable(line) + "\n");
}

}  // namespace

int InitCommand(Arguments& arguments) {
  arguments.Parse();
  const fs::path project = fs::canonical(OwnEnvironment().folder);
  if (StatusAt(AT_FDCWD, project / client::kProjectPolicy)) {
    Fail(Code::kConflict, "there is a {} here already; edit it, and run `cordon trust`",
         client::kProjectPolicy);
  }
  const std::string text = client::StarterPolicy(OwnEnvironment(), project);
  WriteAll(*Open(project / client::kProjectPolicy, O_WRONLY | O_CREAT | O_EXCL, 0644), text,
           client::kProjectPolicy);
  client::TrustPolicy(OwnEnvironment(), project, text);
  PrintPolicy(text);
  Say(fmt::format("wrote {}, and trusted it", client::kProjectPolicy));
  return 0;
}

int TrustCommand(Arguments& arguments) {
  bool forget = false;
  arguments.Flag("--forget", forget, "Stop using the version that you trusted");
  arguments.Parse();
  const fs::path project = fs::canonical(OwnEnvironment().folder);
  if (forget) {
    Say(client::ForgetPolicy(OwnEnvironment(), project) ? "this folder no longer has a trusted policy"
                                                        : "this folder had no trusted policy");
    return 0;
  }
  if (!fs::is_regular_file(project / client::kProjectPolicy)) {
    Fail(Code::kNotFound,
         "there is no {} here; `cordon init` writes one, and `cordon trust --forget` drops one that you "
         "trusted",
         client::kProjectPolicy);
  }
  const std::string text = ReadFile(project / client::kProjectPolicy, kMaxTomlSize);
  client::TrustPolicy(OwnEnvironment(), project, text);
  PrintPolicy(text);
  Say("trusted exactly this; `cordon trust --forget` takes that back");
  return 0;
}

}  // namespace cordon::cli
