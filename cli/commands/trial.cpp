#include "cli/commands/attachment.h"

#include <unistd.h>

#include <algorithm>

#include "cli/commands/runs.h"
#include "client/host/daemons.h"
#include "client/policy/price_list.h"
#include "common/base/text.h"

namespace cordon::cli {

Attachment::Attachment(const Instance& instance, const RunPlan& plan, RunRequest request)
    : launcher_(ConnectToLauncher(instance, StartDaemons::kIfRoot)) {
  std::vector<Fd> fds = plan.OpenHostPaths();
  auto [ours, gateways] = MakeSocketPair();
  fds.insert(fds.begin(), Open("/proc/self/ns/mnt", O_RDONLY));
  fds.insert(fds.begin(), std::move(gateways));
  request.command = plan.command();
  request.policy = plan.policy();
  request.git_dir = plan.linked() ? plan.linked()->common : "";
  launcher_.Send(request, Borrow(fds));
  fds.clear();
  gateway_.emplace(std::move(ours), "the gateway");
  // The built-in prices are read while the launcher works, and come after the user's own.
  GatewaySecrets secrets = plan.secrets();
  if (!plan.policy().llm.empty()) std::ranges::move(BuiltInPrices(), std::back_inserter(secrets.prices));
  gateway_->TrySend(secrets);  // If there is no gateway, the launcher will say why.
  mint_.emplace(OwnEnvironment(), plan.policy(), plan.app_keys(), plan.secrets().route, *gateway_);
}

Trial::Trial(const Instance& instance, Policy policy, std::vector<std::string> command)
    : plan_(OwnEnvironment(), std::move(policy), std::move(command)), run_(instance, plan_, {}) {
  Envelope first = run_.Receive();
  if (auto* ended = first.As<RunEnded>()) throw Failed(*ended);
  sandbox_ = std::get<SandboxReady>(first.message);
  StartCommand start = plan_.Start(sandbox_);
  start.streams = {0, 1, 1};
  Pipe input = MakePipe();
  Pipe output = MakePipe();
  if (!plan_.policy().workspace.path.empty()) run_.launcher().Send(CoverList{});
  run_.launcher().Send(start, {*input.read, *output.write});
  input_ = std::move(input.write);
  printed_ = std::move(output.read);
}

std::string Trial::ReadLine() const {
  std::string line;
  for (char byte = 0; read(*printed_, &byte, 1) == 1 && byte != '\n';) line += byte;
  return line;
}

RunEnded Trial::Finish() {
  input_ = {};
  output_ = Trim(ReadAll(*printed_, "a trial's output", kMiB));
  return std::get<RunEnded>(run_.Receive().message);
}

void RunNothing(const Instance& instance, Policy policy) {
  std::string id;
  const OnExit forget([&] {
    if (!id.empty()) BestEffort([&] { RemoveRuns(instance, {id}); });
  });
  try {
    const RunEnded ended = Trial(instance, std::move(policy), {"true"}).Finish();
    id = ended.id;
    if (ended.status != 0) throw Error(ended.cause.empty() ? "a trial run of `true` failed" : ended.cause);
  } catch (const Trial::Failed& failure) {
    id = failure.id();
    throw;
  }
}

}  // namespace cordon::cli
