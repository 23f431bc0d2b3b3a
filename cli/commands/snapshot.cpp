#include <unistd.h>

#include <array>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "client/session/snapshots.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

std::string Contents(const client::SnapshotNote& note) {
  std::vector<std::string> parts;
  if (note.memory) parts.emplace_back("memory");
  if (note.root) parts.emplace_back("root");
  if (!note.image.empty()) parts.push_back("image " + note.image);
  if (!note.workspace.empty()) parts.push_back("workspace " + note.workspace);
  return parts.empty() ? "-" : Join(parts, ", ");
}

int SnapshotListCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();
  json::array list;
  std::vector<std::vector<std::string>> rows = {{"NAME", "TAKEN", "OF RUN", "SIZE", "STARTS WITH"}};
  for (const std::string& name : client::StoredSnapshot::Names(OwnInstance())) {
    try {
      const client::SnapshotNote note = client::StoredSnapshot(OwnInstance(), name).note();
      list.push_back({{"name", name},
                      {"taken", FormatTime(note.created_ms)},
                      {"run", note.run},
                      {"bytes", note.bytes},
                      {"memory", note.memory.has_value()},
                      {"root", note.root},
                      {"image", note.image},
                      {"workspace", note.workspace},
                      {"imported", note.is_imported}});
      rows.push_back({name, FormatTime(note.created_ms), note.is_imported ? "imported" : note.run,
                      FormatSize(note.bytes), Contents(note)});
    } catch (const Error& error) {
      Say(fmt::format("{}: {}", name, error.what()));
    }
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
  return 0;
}

int SnapshotRemoveCommand(Arguments& arguments) {
  std::vector<std::string> names;
  arguments.Required("NAME", names, "A snapshot");
  arguments.Parse();
  for (const std::string& name : names) client::StoredSnapshot::Remove(OwnInstance(), name);
  return 0;
}

int SnapshotExportCommand(Arguments& arguments) {
  std::string name;
  std::string file = "-";
  arguments.Required("NAME", name, "A snapshot");
  arguments.Optional("FILE", file, "A new file (stdout)");
  arguments.Parse();
  const client::StoredSnapshot snapshot(OwnInstance(), name);
  if (file == "-" && isatty(STDOUT_FILENO) == 1) Fail("give a file, or send stdout to one");
  const Fd output = file == "-" ? Duplicate(STDOUT_FILENO) : Open(file, O_WRONLY | O_CREAT | O_EXCL, 0600);
  try {
    if (!client::ExportSnapshot(OwnInstance(), snapshot, *output).memory && snapshot.note().memory)
      Say("the memory is left out, as its programs have this host's folders");
  } catch (const Error&) {
    if (file != "-") unlink(file.c_str());
    throw;
  }
  if (!snapshot.note().workspace.empty())
    Say("the workspace's changes are left out; `cordon apply --branch` makes a branch of a run's");
  return 0;
}

int SnapshotImportCommand(Arguments& arguments) {
  std::string name;
  std::string file = "-";
  arguments.Required("NAME", name, "A name for it");
  arguments.Optional("FILE", file, "What export wrote (stdin)");
  arguments.Parse();
  client::ImportSnapshot(OwnInstance(), *(file == "-" ? Duplicate(STDIN_FILENO) : Open(file, O_RDONLY)), name,
                         client::ExportedBy::kAnyone);
  if (client::StoredSnapshot(OwnInstance(), name).note().root)
    Say("it has a system, so a run from it has --root");
  return 0;
}

constexpr auto kSnapshotCommands = std::to_array<Subcommand>({
    {"ls", "List yours", SnapshotListCommand},
    {"rm", "Remove them", SnapshotRemoveCommand},
    {"export", "Write one to a file, for another host", SnapshotExportCommand},
    {"import", "Read one from such a file", SnapshotImportCommand},
});

}  // namespace

int SnapshotCommand(Arguments& arguments) {
  if (const Subcommand* chosen = arguments.Choose(kSnapshotCommands)) return chosen->run(arguments);
  std::string run;
  std::string name;
  bool files = false;
  arguments.Required("RUN", run);
  arguments.Required("NAME", name, "A name for the snapshot");
  arguments.Flag("--files", files, "Save only files, as for an ended run");
  arguments.Examples({"cordon snapshot dev redis && cordon run --from redis -- redis-server"});
  arguments.Parse();
  const StoredRun stored = client::ResultOf(client::FindStoredRun(OwnInstance(), run));
  client::SnapshotDraft draft(OwnInstance(), name);
  draft.Publish(client::SaveRun(OwnInstance(), OwnEnvironment(), stored,
                                files ? client::Saving::kFiles : client::Saving::kMemory, draft));
  return 0;
}

}  // namespace cordon::cli
