#include "client/workspace/patch.h"

#include <unistd.h>

#include "client/host/tools.h"
#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// A repository of our own, with no configuration but ours, so that git writes the patch and obeys no one.
class ScratchRepository : Immovable {
 public:
  explicit ScratchRepository(const Environment& environment)
      : environment_(&environment),
        folder_(environment.Absolute(environment.Get("TMPDIR").empty() ? "/tmp" : environment.Get("TMPDIR")) /
                ("cordon-diff-" + RandomHex(8))) {
    Check(mkdir(folder_.c_str(), 0700), "make {}", folder_.native());
    for (const char* part : {"objects", "refs"}) fs::create_directory(folder_ / part);
    WriteFile(folder_ / "HEAD", "ref: refs/heads/none\n");
  }
  ~ScratchRepository() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  Process Git(std::vector<std::string> arguments, int input, int output) const {
    Tool git = CallersTool(*environment_, "git", std::move(arguments), "make a patch");
    git.variables = {"GIT_DIR=" + folder_.native(), "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1"};
    git.descriptors = {input, output, environment_->tool_errors};
    git.folder = folder_;  // Git would read the .gitattributes of any other.
    return StartTool(git);
  }

 private:
  const Environment* environment_;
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

}  // namespace

void WritePatch(const KeptChanges& kept, PatchForm form, const std::function<void(std::string_view)>& take) {
  const ScratchRepository repository(kept.environment());
  Pipe import = MakePipe();
  Process importer =
      repository.Git({"-c", "core.compression=0", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"},
                     *import.read, kDevNull);
  import.read = {};
  ImportTrees(kept, *std::exchange(import.write, {}));
  if (importer.Wait() != 0) Fail(Code::kToolFailed, "git could not take the changes in");

  Pipe patch = MakePipe();
  const char* whole = form == PatchForm::kText ? "--patch" : "--binary";
  Process differ = repository.Git(
      {"diff-tree", "-r", "-M", form == PatchForm::kStat ? "--stat=100" : whole, "refs/before", "refs/after"},
      kDevNull, *patch.write);
  patch.write = {};
  std::string buffer(64 * kKiB, '\0');
  while (const ssize_t size =
             Check(TEMP_FAILURE_RETRY(read(*patch.read, buffer.data(), buffer.size())), "read the patch"))
    take({buffer.data(), static_cast<size_t>(size)});
  if (differ.Wait() != 0) Fail(Code::kToolFailed, "git could not write the patch");
}

}  // namespace cordon::client
