// Holds a run for each folder, all at once on one loop, through client/: hold-runs CORDON_DIR FOLDER…
//
// Each run has its folder as its current one, with the policy.toml there, and WHO set to the folder's name.
// It prints "up NAME" when a run has printed its first line. Once stdin closes, it sends each run a line, and
// prints a line of JSON as each ends.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "client/policy/flags.h"
#include "client/session/run.h"
#include "common/base/json.h"

namespace cordon {
namespace {

constexpr const char* kScript =
    R"sh(echo "$WHO $(cat marker)"; read -r line; echo "$line" >&2; exit "${WHO#*-}")sh";

class HeldRun : Immovable {
 public:
  HeldRun(Instance instance, const fs::path& folder)
      : instance_(std::move(instance)), name_(folder.filename()) {
    environment_ = {.variables = {{"PATH", "/usr/bin:/bin"}, {"WHO", name_}}, .folder = folder};
    environment_.on_notice = [this](const std::string& line) { notices_.emplace_back(line); };
  }

  Task<> Hold() {
    client::RunPlan plan = co_await client::OffLoop([this] { return Plan(); });
    client::Run run(instance_, std::move(plan), {.name = name_});
    Pipe input = client::MakeCommandPipe();
    const bool is_ready = co_await run.Boot();
    if (is_ready) {
      run.Start({.input = std::move(input.read),
                 .output = std::bind_front(&HeldRun::TakeOutput, this),
                 .errors = std::bind_front(&HeldRun::TakeErrors, this)});
    }
    co_await client::Both(Report(run), Feed(std::move(input.write)));
  }

 private:
  client::RunPlan Plan() const {
    const client::PolicyOptions options{{"policy.toml"}, {{"workspace", {"."}}, {"env", {"WHO"}}}};
    return {environment_, client::EffectivePolicy(environment_, options), {"sh", "-c", kScript}};
  }

  Task<> TakeOutput(std::string_view bytes) {
    output_ += bytes;
    if (output_.ends_with('\n')) WriteAll(STDOUT_FILENO, "up " + name_ + "\n", "stdout");
    co_return;
  }

  Task<> TakeErrors(std::string_view bytes) {
    errors_ += bytes;
    co_return;
  }

  Task<> Feed(Fd input) {
    co_await client::WhenReadable(STDIN_FILENO);
    const std::string line = "for " + name_ + "\n";
    const client::Sink sink = client::SinkTo(*input);
    co_await sink(line);
  }

  Task<> Report(client::Run& run) {
    const RunEnded ended = co_await run.Wait();
    const json::object report = {{"name", name_},     {"status", ended.status}, {"cause", ended.cause},
                                 {"output", output_}, {"errors", errors_},      {"notices", notices_}};
    WriteAll(STDOUT_FILENO, JsonLine(report), "stdout");
  }

  Instance instance_;
  std::string name_;
  client::Environment environment_;
  std::string output_;
  std::string errors_;
  json::array notices_;
};

Task<> HoldAll(const Instance& instance, std::span<char*> folders) {
  if (folders.size() == 1) {
    HeldRun run(instance, folders.front());
    co_await run.Hold();
  } else {
    const size_t half = folders.size() / 2;
    co_await client::Both(HoldAll(instance, folders.first(half)), HoldAll(instance, folders.subspan(half)));
  }
}

}  // namespace
}  // namespace cordon

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::signal(SIGPIPE, SIG_IGN);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  try {
    const cordon::Instance instance{argv[1]};
    cordon::RunToEnd(cordon::HoldAll(instance, {argv + 2, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
