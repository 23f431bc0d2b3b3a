// `cordon mcp`: one session, on a pair of pipes.
#include <unistd.h>

#include <boost/asio/this_coro.hpp>

#include "client/git/scratch_repository.h"
#include "client/policy/standing.h"
#include "server/mcp/session.h"

namespace cordon::server {
namespace {

constexpr size_t kLongestMcpLine = 16 * kMiB;
constexpr size_t kMostMcpCalls = 32;

// Calls run side by side, so that a long command holds up no other.
class McpPipes : Immovable {
 public:
  McpPipes(const Executor& executor, McpSession& session, int output)
      : executor_(executor), session_(&session), output_(client::SinkTo(output)), changed_(executor) {}

  Task<> Serve(int input) {
    std::string pending;
    for (std::string piece(64 * kKiB, '\0');;) {
      co_await client::WhenReadable(input);
      const ssize_t size = Check(read(input, piece.data(), piece.size()), "read a message");
      if (size == 0) co_return;
      size_t end = pending.size();
      pending.append(piece, 0, size);
      for (; (end = pending.find('\n', end)) != std::string::npos; end = 0) {
        while (in_flight_ == kMostMcpCalls) co_await changed_.Wait();
        ++in_flight_;
        Detach(executor_, Handle(pending.substr(0, end)));
        pending.erase(0, end + 1);
      }
      if (pending.size() > kLongestMcpLine) Fail("a message is larger than {}", FormatSize(kLongestMcpLine));
    }
  }

  Task<> AwaitAnswers() {
    while (in_flight_ > 0) co_await changed_.Wait();
  }

 private:
  Task<> Handle(std::string line) {
    const OnExit done([this] {
      --in_flight_;
      changed_.Notify();
    });
    if (Trim(line).empty()) co_return;
    const json::value answer = co_await session_->Answer(ParseJson(line));
    if (answer.is_null()) co_return;
    while (is_writing_) co_await changed_.Wait();
    is_writing_ = true;
    const OnExit written([this] { is_writing_ = false; });
    const std::string text = JsonLine(answer);
    co_await output_(text);
  }

  Executor executor_;
  McpSession* session_;
  client::Sink output_;
  Signal changed_;
  size_t in_flight_ = 0;
  bool is_writing_ = false;
};

Task<> EndAll(Sandboxes& sandboxes) {
  const std::map<std::string, SandboxPtr> all = sandboxes.all();
  for (const auto& [id, sandbox] : all) {
    if (sandbox->record.state != State::kEnded) co_await sandboxes.Kill(sandbox);
  }
}

}  // namespace

Task<> ServeMcp(Instance instance, const client::Environment& environment, client::PolicyLayer policy,
                int input, int output) {
  const Executor executor = co_await asio::this_coro::executor;
  const client::TemporaryFolder state(environment);
  const auto user = std::make_shared<Tenant>();
  user->key.id = "local";
  user->key.policy = std::move(policy);
  user->policy = client::StackedPolicy(
      environment,
      client::WithStandingPolicies(environment, std::vector<client::PolicyLayer>(1, user->key.policy)));
  user->is_local = true;
  Sandboxes sandboxes(executor, instance, environment, state.path());
  Templates templates(executor, instance, state.path());
  const SandboxRecord wanted;
  const Template plain;
  const SandboxPtr own = co_await sandboxes.Create(user, wanted, plain);
  environment.Notify(fmt::format("the sandbox is run {0}; `cordon diff {0}` and `cordon apply {0}` are yours",
                                 own->record.run));

  McpSession session(sandboxes, templates, user, own);
  McpPipes pipes(executor, session, output);
  std::exception_ptr failure;
  try {
    co_await pipes.Serve(input);
    co_await Race(pipes.AwaitAnswers(), Sleep(std::chrono::seconds(2)));
  } catch (const Error&) {
    failure = std::current_exception();
  }
  co_await EndAll(sandboxes);
  co_await pipes.AwaitAnswers();
  Keys none(state.path(), environment);
  co_await templates.RemoveOrphans(none);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace cordon::server
