#include "client/runs/copy.h"

#include <algorithm>

#include "client/git/repository.h"
#include "client/runs/exec.h"
#include "client/workspace/folder.h"
#include "client/workspace/protection.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/stored/changes.h"
#include "common/sys/tree_stream.h"

namespace cordon::client {
namespace {

// The exit status of the init's half of a copy whose stream ended early.
constexpr int kCutShortStatus = 2;

// `.` for a folder's contents, as cp has it.
std::string LastPart(const fs::path& path) {
  const std::string name = (path.has_filename() ? path : path.parent_path()).filename();
  return name.empty() || name == ".." ? "." : name;
}

// Keeps from a copy out of a run what `apply` would withhold, and all of git's own folders.
class CopyScreen {
 public:
  // The copy is stored as `name` in `folder`.
  CopyScreen(const Environment& environment, const fs::path& folder, std::string name)
      : environment_(&environment),
        folder_(folder),
        name_(std::move(name)),
        protection_(environment, folder, {}) {}

  bool Passes(const std::string& given, mode_t mode) {
    const std::string path = fs::path(given).lexically_normal();
    if (!IsPlainPath(path)) return true;  // The top itself, or one that the receiver refuses.
    if (IsInGitDir(Below(folder_.native(), path))) {
      if (LastName(path) == ".git" || path == name_) withheld_.insert(path);
      return false;
    }
    if (IsBelowWithheldFolder(path)) return false;
    if (path == name_ || (S_ISDIR(mode) && !protection_.Protects(path))) return true;
    const bool is_withheld =
        (S_ISLNK(mode) ? protection_.IsAtOrAboveProtected(path) : protection_.Protects(path)) ||
        MakesRepository(path);
    const bool is_named = protection_.Protects(name_) || ProtectedFiles().HasFolder(name_);
    if (is_withheld && !is_named) withheld_.insert(path);
    return !is_withheld || is_named;
  }

  void Announce() const {
    if (withheld_.empty()) return;
    environment_->Notify(
        "left out, as your tools would run them unasked, or git would believe them; name such a file to copy "
        "it, and use `cordon apply` for history: " +
        FirstFew({withheld_.begin(), withheld_.end()}, 10));
  }

 private:
  bool IsBelowWithheldFolder(std::string path) const {
    while (!path.empty() && !withheld_.contains(path)) path = ParentOf(path);
    return !path.empty();
  }

  // A folder of any name is a repository once it has a HEAD, and then git believes the rest.
  bool MakesRepository(const std::string& path) const {
    const auto has = [&](const std::string& folder, const std::string& name) {
      return StatusAt(AT_FDCWD, folder_ / folder / name).has_value();
    };
    for (std::string above = ParentOf(path); !above.empty(); above = ParentOf(above)) {
      if (LooksLikeGitDir(std::bind_front(has, above))) return true;
    }
    return LastName(path) == "HEAD";
  }

  const Environment* environment_;
  fs::path folder_;
  std::string name_;
  Protection protection_;
  std::set<std::string> withheld_;
};

// The init's half of a copy, and ours at the other end of a pipe.
class Transfer : Immovable {
 public:
  Transfer(const Instance& instance, const Environment& environment, const std::string& run,
           std::vector<std::string> command, std::string recorded_as = "cp")
      : exec_(instance, environment,
              {.run = run, .command = std::move(command), .recorded_as = std::move(recorded_as)}) {}

  Task<> Run(bool inward, const std::function<void(int)>& our_half) {
    co_await exec_.Open();
    Pipe pipe = MakePipe();
    CommandIo io{.errors = std::bind_front(&Transfer::KeepErrors, this)};
    (inward ? io.input : io.raw_output) = std::move(inward ? pipe.read : pipe.write);
    exec_.Start(std::move(io));
    co_await Both(AwaitTheirs(), RunOurs(our_half, std::move(inward ? pipe.write : pipe.read)));

    // Whichever side failed first left the other with a broken pipe or a short stream.
    const bool they_failed_first = status_ != 0 && status_ != kCutShortStatus && !their_errors_.empty() &&
                                   (!our_failure_ || lost_stream_);
    if (our_failure_ && !they_failed_first) our_failure_->Throw();
    if (status_ != 0) Fail(Code::kToolFailed, "in the run: {}", their_errors_);
  }

 private:
  Task<> KeepErrors(std::string_view bytes) {
    if (their_errors_.size() < 64 * kKiB) their_errors_ += bytes;
    co_return;
  }

  Task<> AwaitTheirs() { status_ = co_await exec_.Wait(); }

  // If the sandbox dies, its end of the pipe closes, so this ends too.
  Task<> RunOurs(const std::function<void(int)>& half, Fd stream) {
    try {
      co_await RunOffLoop([&] { half(*std::exchange(stream, {})); });
    } catch (const Error& error) {
      our_failure_ = Failure::Of(error);
      lost_stream_ = error.code() == Code::kPeerGone || IsBrokenPipe(error);
    }
  }

  Exec exec_;
  int status_ = 0;
  std::string their_errors_;
  std::optional<Failure> our_failure_;
  bool lost_stream_ = false;
};

}  // namespace

Task<> CopyIntoRun(Instance instance, Environment environment, std::string source, std::string run,
                   std::string target) {
  const fs::path from = environment.Absolute(source);
  Transfer transfer(instance, environment, run,
                    {guest::kInit, "receive", fs::path(guest::kWork) / target, LastPart(source)});
  const std::function<void(int)> send = [&](int stream) { SendTree(from, stream); };
  co_await transfer.Run(true, send);
}

Task<> CopyOutOfRun(Instance instance, Environment environment, std::string run, std::string source,
                    std::string target) {
  const fs::path from = fs::path(guest::kWork) / source;
  const fs::path to = environment.Absolute(target);
  const fs::path top = fs::weakly_canonical(to);
  const bool is_into = fs::is_directory(top);
  CopyScreen screen(environment, is_into ? top : top.parent_path(),
                    is_into ? LastPart(from) : top.filename().native());
  const auto is_harmless = std::bind_front(&CopyScreen::Passes, &screen);
  Transfer transfer(instance, environment, run, {guest::kInit, "send", from});
  const std::function<void(int)> receive = [&](int stream) {
    ReceiveTree(stream, to, LastPart(from), is_harmless);
  };
  co_await transfer.Run(false, receive);
  screen.Announce();
}

Task<> ArchiveFromRun(Instance instance, Environment environment, std::string run, std::string folder,
                      std::function<void(std::string_view)> take) {
  Transfer transfer(instance, environment, run, {guest::kInit, "archive", folder}, "snapshot");
  const std::function<void(int)> receive = [&](int stream) {
    std::string block(64 * kKiB, '\0');
    while (AwaitReadable(stream)) {
      const ssize_t size = Check(read(stream, block.data(), block.size()), "read the run's files");
      if (size == 0) return;
      take({block.data(), static_cast<size_t>(size)});
    }
  };
  co_await transfer.Run(false, receive);
}

}  // namespace cordon::client
