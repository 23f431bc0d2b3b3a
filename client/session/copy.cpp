#include "client/session/copy.h"

#include "client/session/exec.h"
#include "client/workspace/git_files.h"
#include "client/workspace/kept_changes.h"
#include "common/policy/guest.h"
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

// The init's half of a copy, and ours at the other end of a pipe.
class Transfer : Immovable {
 public:
  Transfer(const Instance& instance, const Environment& environment, const std::string& run,
           std::vector<std::string> command)
      : exec_(instance, environment, {.run = run, .command = std::move(command), .recorded_as = "cp"}) {}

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
  std::vector<std::string> withheld;
  const auto is_harmless = [&](const std::string& path) {
    const bool harmless = !IsInGitDir(path) || IsPlainGitData(path);
    if (!harmless && !path.ends_with(".sample")) withheld.push_back(path);
    return harmless;
  };
  Transfer transfer(instance, environment, run, {guest::kInit, "send", from});
  const std::function<void(int)> receive = [&](int stream) {
    ReceiveTree(stream, to, LastPart(from), is_harmless);
  };
  co_await transfer.Run(false, receive);
  AnnounceWithheld(environment, withheld);
}

}  // namespace cordon::client
