// Does one job on what a run wrote, so that root need not read it. Its channel is its standard input.
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "common/base/text.h"
#include "common/stored/folder_archive.h"
#include "common/sys/landlock.h"
#include "common/sys/privileges.h"
#include "launcher/inspector/capture.h"
#include "launcher/inspector/measure.h"
#include "launcher/inspector/restore.h"
#include "launcher/shared/confinement.h"

namespace cordon::launcher {
namespace {

// From now on it can open nothing but what is below the folders, and that only to read, unless it restores.
void Confine(const std::vector<Fd>& fds, bool changes_modes, bool restores) {
  const uint64_t access =
      restores ? kEveryFileRight : LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
  std::vector<std::pair<fs::path, uint64_t>> rights;
  for (const Fd& fd : fds) {
    if (S_ISDIR(StatusOf(*fd).st_mode)) rights.emplace_back(PathOf(*fd), access);
  }
  RestrictFiles(rights);
  // The list of changes is held in memory, so this bounds its file too.
  const rlimit memory{4 * kGiB, 4 * kGiB};
  setrlimit(RLIMIT_AS, &memory);  // It may be lower.
  // For a job on the agent's files we are root of a user namespace that has only its ids. So this reaches
  // what the agent has closed with chmod, and nothing that it could not.
  if (geteuid() == 0) {
    Check(prctl(PR_SET_KEEPCAPS, 1), "keep the capabilities");
    SwitchIds(kAgentInInspector);
    Check(prctl(PR_SET_PDEATHSIG, SIGKILL), "stay tied to the launcher");  // New ids undo that.
    SetCapabilities({restores ? CAP_DAC_OVERRIDE : CAP_DAC_READ_SEARCH});
  }
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");

  SeccompFilter filter = BasicFilter();
  filter.Allow("openat readlinkat pread64 ftruncate")
      .Allow("fcntl", {ArgumentBits(1, 0xffffffff, F_GETFL)})  // This and the next are for fdopendir.
      .Allow("fcntl", {ArgumentBits(1, 0xffffffff, F_SETFD)});
  if (changes_modes || restores) {
    constexpr uint64_t kSetId = S_ISUID | S_ISGID;
    filter.Allow("chmod", {ArgumentBits(1, kSetId, 0)}).Allow("fchmodat", {ArgumentBits(2, kSetId, 0)});
  }
  if (restores) {
    umask(0);
    filter.Allow("unlinkat unlink rmdir mkdirat mkdir symlinkat symlink linkat link utimensat syncfs")
        .Allow("fchmod", {ArgumentBits(1, S_ISUID, 0)})
        .Allow("mknodat", {ArgumentBits(2, S_IFMT | S_ISUID | S_ISGID, S_IFIFO)});
  }
  filter.Load();
}

Captured CaptureTrees(const UncapturedChanges& run, std::vector<Fd> fds) {
  std::vector<OverlayViews> trees((fds.size() - 2) / 3);
  FdQueue queue(std::move(fds));
  const Fd list = queue.Take();
  const Fd contents = queue.Take();
  for (OverlayViews& tree : trees) tree = {queue.Take(), queue.Take(), queue.Take()};
  return Capture(run, trees, *list, *contents);
}

Ok RestoreTrees(const std::vector<Fd>& fds) {
  const Changes changes = Changes::Parse(ReadAgain(*fds.at(0), "the changes"));
  for (size_t i = 0; i < changes.trees.size(); ++i)
    Restore(changes.trees[i].changes, *fds.at(1), *fds.at(2 + i));
  return {};
}

void DoJob(Channel<FromInspector, ToInspector>& root) {
  auto job = root.Receive(kNever);
  if (!job) return;
  std::vector<Fd>& fds = job->fds;
  const auto* measure = job->As<MeasureChanges>();
  Confine(fds, measure && measure->clears_setgid, job->As<RestoreChanges>() || job->As<UnpackFolders>());
  std::visit(
      Overloaded{
          [&](CheckRecord /*request*/) { root.Send(FindRecordEnd(ReadAll(*fds.at(0), "the record"))); },
          [&](const UncapturedChanges& run) { root.Send(CaptureTrees(run, std::move(fds))); },
          [&](RestoreChanges /*request*/) { root.Send(RestoreTrees(fds)); },
          [&](ArchiveFolders request) {
            for (size_t i = 0; i < fds.size(); i += 2) WriteArchive(*fds[i], *fds.at(i + 1), request.limit);
            root.Send(Ok{});
          },
          [&](UnpackFolders request) {
            for (size_t i = 0; i < fds.size(); i += 2) UnpackArchive(*fds.at(i + 1), *fds[i], request.limit);
            root.Send(Ok{});
          },
          [&](const MeasureChanges& request) { root.Send(Measure(request, fds)); },
      },
      job->message);
}

int ErrnoOf(const std::exception& thrown) {
  if (dynamic_cast<const std::bad_alloc*>(&thrown)) return ENOMEM;
  const Failure failure = Failure::Of(thrown);
  for (int error = 1; failure.facts.contains("errno") && error <= EHWPOISON; ++error) {
    if (const char* name = strerrorname_np(error); name && failure.facts.at("errno") == name) return error;
  }
  return EIO;
}

}  // namespace
}  // namespace cordon::launcher

int main() {
  using namespace cordon::launcher;
  cordon::Channel<FromInspector, ToInspector> root(cordon::Fd(STDIN_FILENO), "the launcher");
  try {
    DoJob(root);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cordon-inspector: %s\n", cordon::Printable(error.what()).c_str());
    cordon::BestEffort([&] { root.Send(JobFailed{ErrnoOf(error)}); });
    return 1;
  }
}
