#include "cli/commands/diff.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "cli/tty/output.h"
#include "client/host/tools.h"
#include "client/workspace/kept_history.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

// A repository of our own, with no configuration but ours, so that git writes the patch and obeys no one.
class PatchMaker : Immovable {
 public:
  PatchMaker() : folder_(fs::temp_directory_path() / ("cordon-diff-" + RandomHex(8))) {
    Check(mkdir(folder_.c_str(), 0700), "make {}", folder_.native());
    for (const char* part : {"objects", "refs"}) fs::create_directory(folder_ / part);
    WriteFile(folder_ / "HEAD", "ref: refs/heads/none\n");
  }
  ~PatchMaker() {
    BestEffort([this] { fs::remove_all(folder_); });
  }

  Process Git(std::vector<std::string> arguments, int input, int output) const {
    Program git = CallersProgram(OwnEnvironment(), "git", std::move(arguments), "make a patch");
    git.environment = {"GIT_DIR=" + folder_.native(), "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1"};
    git.descriptors = {input, output, STDERR_FILENO};
    return Spawn(git);
  }

 private:
  fs::path folder_;
};

void BeginFile(int import, const std::string& path, uint32_t mode, uint64_t size) {
  std::string quoted;
  for (const unsigned char byte : path) quoted += fmt::format("\\{:03o}", byte);
  const int file_mode = (mode & S_IXUSR) != 0 ? 100755 : 100644;
  WriteAll(import,
           fmt::format("M {} inline \"{}\"\ndata {}\n", S_ISLNK(mode) ? 120000 : file_mode, quoted, size),
           "to git");
}

void ImportTrees(const KeptChanges& kept, int import) {
  const auto send = [&](std::string_view bytes) { WriteAll(import, bytes, "to git"); };
  send("commit refs/before\ncommitter - <> 0 +0000\ndata 0\n");
  for (const Change& change : kept.files()) {
    const auto [folder, name] = kept.Locate(change.path);
    const FileState now = FileState::Of(StatusAt(*folder, name));
    if (!S_ISREG(now.mode) && !S_ISLNK(now.mode)) continue;
    BeginFile(import, change.path, now.mode, now.size);
    if (S_ISLNK(now.mode)) send(ReadLinkAt(*folder, name));
    if (S_ISREG(now.mode))
      ReadExtent({Check(*OpenBeneath(*folder, name, O_RDONLY), "read {}", change.path), 0, now.size}, send);
  }
  send("\ncommit refs/after\ncommitter - <> 0 +0000\ndata 0\n");
  for (const Change& change : kept.files()) {
    if (change.after.mode == 0 || S_ISDIR(change.after.mode)) continue;
    BeginFile(import, change.path, change.after.mode, change.after.size);
    ReadExtent(kept.ContentOf(change), send);
  }
}

// For a terminal: the files are the agent's, so their escapes are spelled out, and the colours are ours.
void PrintInColour(int patch) {
  std::string pending;
  std::array<char, 65536> buffer{};
  for (ssize_t size = 0; (size = read(patch, buffer.data(), buffer.size())) > 0;) {
    const std::string text = std::exchange(pending, {}).append(buffer.data(), size);
    auto lines = Split(text, '\n');
    pending = lines.back();
    lines.pop_back();
    std::string shown;
    for (const auto line : lines) {
      static const std::map<char, int> kColours = {{'+', 32}, {'-', 31}, {'@', 36}, {'d', 1}};
      const auto colour =
          OwnEnvironment().Get("NO_COLOR").empty() && !line.empty() ? kColours.find(line[0]) : kColours.end();
      const std::string plain = Replaced(Printable(line), "\\x09", "\t");
      shown +=
          colour == kColours.end() ? plain + "\n" : fmt::format("\033[{}m{}\033[m\n", colour->second, plain);
    }
    Print(shown);
  }
}

void PrintChangesAsJson(const KeptChanges& kept, const KeptHistory& history) {
  json::object refs;
  for (const MovedRef& moved : history.refs()) refs[moved.Name()] = moved.to;
  json::array files;
  for (const Change& change : kept.files()) {
    if (change.IsFolderOnly()) continue;
    const char* present = change.before.mode == 0 ? "added" : "modified";
    files.push_back({{"path", change.path},
                     {"change", change.after.mode == 0 ? "deleted" : present},
                     {"size", change.after.size}});
  }

  Print(JsonLine({{"workspace", kept.workspace().native()},
                  {"files", files},
                  {"refs", refs},
                  {"withheld", json::array(kept.withheld().begin(), kept.withheld().end())}}));
}

}  // namespace

void PrintDiff(KeptChanges kept, DiffForm form) {
  const KeptHistory history(kept);
  if (form == DiffForm::kJson) {
    PrintChangesAsJson(kept, history);
    return;
  }
  std::signal(SIGPIPE, SIG_IGN);  // Or the repository would be left behind.
  const PatchMaker maker;
  Pipe import = MakePipe();
  Process importer =
      maker.Git({"-c", "core.compression=0", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"},
                *import.read, kDevNull);
  import.read = {};
  ImportTrees(kept, *std::exchange(import.write, {}));
  if (importer.Wait() != 0) Fail("git could not take the changes in");

  Pipe patch = MakePipe();
  const bool for_terminal = isatty(STDOUT_FILENO) != 0;
  const char* patch_form = for_terminal ? "--patch" : "--binary";
  Process differ = maker.Git({"diff-tree", "-r", "-M", form == DiffForm::kStat ? "--stat=100" : patch_form,
                              "refs/before", "refs/after"},
                             kDevNull, for_terminal ? *patch.write : STDOUT_FILENO);
  patch.write = {};
  PrintInColour(*patch.read);
  if (const int status = differ.Wait(); status != 0 && status != 128 + SIGPIPE)
    Fail("git could not write the patch");

  for (const MovedRef& moved : history.refs()) {
    if (moved.to.empty()) continue;
    Say(fmt::format("git: the run left {} at {}, and {}", moved.Name(), moved.to,
                    moved.from.empty() ? "it is new" : "yours is at " + moved.from));
  }
  history.AnnounceWhatStays();
  AnnounceWithheld(OwnEnvironment(), kept.withheld());
}

}  // namespace cordon::cli
