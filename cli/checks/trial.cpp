#include "cli/checks/trial.h"

#include <algorithm>

#include <boost/asio/io_context.hpp>

#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

client::Run MakeTrialRun(Policy policy, std::vector<std::string> command, client::RunOptions options) {
  auto tokens = options.from ? options.from->note().memory->tokens : std::map<std::string, std::string>();
  client::RunPlan plan(OwnEnvironment(), std::move(policy), std::move(command), false, {std::move(tokens)});
  return {OwnInstance(), std::move(plan), std::move(options)};
}

}  // namespace

Trial::Trial(Policy policy, std::vector<std::string> command, client::RunOptions options, Input input)
    : run_(MakeTrialRun(std::move(policy), std::move(command), std::move(options))),
      loop_(std::make_unique<asio::io_context>(1)) {
  Pipe pipe = client::MakeCommandPipe();
  input_ = std::move(pipe.write);
  if (input == Input::kEmpty) input_ = {};
  Detach(loop_->get_executor(), Hold(std::move(pipe.read)));
  RunUntil([this] { return run_.has_started(); });
}

Trial::~Trial() = default;

Task<> Trial::Keep(std::string_view bytes) {
  if (output_.size() < kMiB) output_ += bytes;
  co_return;
}

Task<> Trial::Hold(Fd input) {
  try {
    const bool is_ready = co_await run_.Boot();
    if (is_ready) {
      run_.Start(
          {.input = std::move(input), .output = std::bind_front(&Trial::Keep, this), .merges_errors = true});
    }
    ended_ = co_await run_.Wait();
  } catch (const std::exception& error) {
    ended_ = client::FailedRun(Failure::Of(error));
  }
}

void Trial::RunUntil(const std::function<bool()>& is_done) {
  while (!ended_ && !is_done()) loop_->run_one();
}

std::optional<Failure> Trial::StartFailure() const {
  if (run_.has_started()) return std::nullopt;
  return Failure{ended_->code.value_or(Code::kInternal), ended_->cause, ended_->facts};
}

std::string Trial::ReadLine() {
  RunUntil([this] { return output_.contains('\n'); });
  std::string line = output_.substr(0, output_.find('\n'));
  output_.erase(0, line.size() + 1);
  return line;
}

client::StoredSnapshot Trial::SaveIn(const client::SnapshotDraft& draft) {
  std::optional<client::SnapshotNote> note;
  std::optional<Failure> failure;
  const client::SaveRequest request{draft.folder()};
  const auto save = [&]() -> Task<> {
    try {
      note = co_await run_.Save(request);
    } catch (const Error& error) {
      failure = Failure::Of(error);
    }
  };
  Detach(loop_->get_executor(), save());
  while (!note && !failure) loop_->run_one();
  if (failure) failure->Throw();
  return {draft.folder(), std::move(*note)};
}

RunEnded Trial::Finish() {
  input_ = {};
  RunUntil([] { return false; });
  return *ended_;
}

std::string Trial::output() const { return std::string(Trim(output_)); }

void RunNothing(Policy policy, bool cold) {
  policy.limits.timeout_ms = 60'000;
  const RunEnded ended = Trial(std::move(policy), {"true"}, {.cold = cold}).Finish();
  RemoveTrials({ended.id});
  if (ended.status == 0) return;
  throw Error(ended.code.value_or(Code::kSandboxFailed),
              ended.cause.empty() ? "a trial run of `true` failed" : ended.cause, ended.facts);
}

void RemoveTrials(std::vector<std::string> ids) noexcept {
  std::erase(ids, "");
  if (ids.empty()) return;
  BestEffort(
      [&] { std::ranges::for_each(client::ResultOf(client::RemoveRuns(OwnInstance(), ids)), SayFailure); });
}

}  // namespace cordon::cli
