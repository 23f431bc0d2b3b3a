// How a live run gets more repositories, registries and published ports.
#include <boost/asio/this_coro.hpp>

#include "client/session/run.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

using Texts = std::map<std::string, std::string>;

Texts Changed(const Texts& before, Texts after) {
  std::erase_if(after, [&](const auto& entry) {
    return before.contains(entry.first) && before.at(entry.first) == entry.second;
  });
  return after;
}

std::string Describe(const Policy& more) {
  std::vector<std::string> parts;
  if (!more.packages.empty()) parts.push_back("packages " + Join(more.packages, ","));
  for (const GitPolicy& git : more.git) parts.push_back("repository " + git.url);
  for (const auto& [outside, inside] : more.publish)
    parts.push_back(fmt::format("port {}:{}", outside, inside));
  return Join(parts, ", ");
}

Task<> AwaitAnswer(SecretsChannel& gateway, Signal& answered) {
  for (pollfd room{gateway.fd(), POLLOUT, 0}; gateway.unsent() > 0; gateway.Flush())
    co_await WhenReady({&room, 1});
  co_await answered.Wait();
}

}  // namespace

Task<std::vector<std::string>> Run::Widen(FlagValues flags) {
  const auto addition = std::make_shared<std::optional<RunPlan>>();
  std::function<void()> work = [addition, plan = plan_.PlanAddition(flags)] { addition->emplace(plan()); };
  co_await RunOffLoop(std::move(work), IfCancelled::kAbandon);
  if (ended_ || !*addition) Fail(Code::kPeerGone, "the run has ended");
  const RunPlan& more = **addition;
  plan_.RefuseIfAtOdds(more);
  publisher_->Add(more.policy().publish);
  const StartCommand before = CommandToStart();
  plan_.Add(more);

  const auto answered = std::make_shared<Signal>(co_await asio::this_coro::executor);
  const auto authority = std::make_shared<std::optional<std::string>>();
  on_widened_ = [answered, authority](const GatewayReady& ready) {
    *authority = ready.authority;
    answered->Notify();
  };
  gateway_->Post(WidenPolicy{Describe(more.policy()), more.policy().allow, more.secrets().allow,
                             more.policy().git, more.secrets().git, more.secrets().route});
  co_await Race(AwaitAnswer(*gateway_, *answered), Sleep(kReplyLimit));
  if (!*authority) gateway_->FailAsLate();

  sandbox_.authority += **authority;
  const StartCommand after = CommandToStart();
  const AddSettings settings{Changed(before.env, after.env), Changed(before.home_files, after.home_files),
                             **authority};
  supervisor_->Post(settings);
  std::vector<std::string> variables;
  for (const auto& [name, value] : settings.env) {
    if (name != "GIT_SSH_COMMAND") variables.push_back(name);  // Git's settings say the same.
  }
  co_return variables;
}

}  // namespace cordon::client
