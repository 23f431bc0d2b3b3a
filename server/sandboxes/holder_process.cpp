#include "server/sandboxes/holder_process.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "client/git/scratch_repository.h"
#include "client/host/launcher.h"
#include "client/policy/standing.h"
#include "client/runs/stored_runs.h"
#include "client/session/holder.h"
#include "common/sys/working_set.h"

namespace cordon::server {
namespace {

using HolderAnswer = std::variant<Failure, TextReply>;
using ServerLink = Channel<HolderAnswer, std::variant<HoldOrder>>;

void ChooseStart(const Instance& instance, HoldOrder& order, client::RunOptions& options) {
  if (!order.snapshot.empty()) options.from.emplace(instance, order.snapshot);
  if (order.drafts_note) options.from.emplace(order.draft, std::move(*order.drafts_note));
  if (!order.paused_run.empty()) {
    options.resumes.emplace(client::ResultOf(client::FindStoredRun(instance, order.paused_run)),
                            client::SavedRun(client::SavedRun::Find(instance, order.paused_run)));
    options.from.emplace(instance, client::PausedRun{order.paused_run});
  }
  if (options.from && options.from->note().memory && !order.takes_only_files)
    options.restoring = client::Restoring::kMemoryAndCommand;
}

// The saved programs and their home still hold the tokens.
client::Inherited InheritedFrom(const client::SnapshotNote& note) {
  client::Inherited inherited{.image = note.pinned_image()};
  if (note.memory) inherited.tokens = note.memory->tokens;
  if (note.recipe) inherited.tokens = note.recipe->tokens;
  return inherited;
}

client::Run PlanRun(const Instance& instance, const client::Environment& environment, HoldOrder order) {
  client::RunOptions options{.name = order.name, .project = order.project, .detached = true};
  ChooseStart(instance, order, options);
  if (order.total_budget) options.common_budget = {*order.total_budget, order.tallies, order.is_budget_split};
  Policy policy = client::StackedPolicy(
      environment, order.is_local ? client::WithStandingPolicies(environment, order.layers) : order.layers);
  order.narrowing.ApplyTo(policy);
  if (order.drafts_note) policy.publish.clear();
  client::RunPlan plan(environment, std::move(policy), {guest::kInit, order.is_local ? "idle" : "envd"},
                       false, options.from ? InheritedFrom(options.from->note()) : client::Inherited());
  options.recipe = {order.layers, "", plan.tokens(), plan.pinned_image()};
  return {instance, std::move(plan), std::move(options)};
}

Task<> AwaitRunsEnd(client::Run& run, RunEnded& ended) { ended = co_await run.Wait(); }

Task<> WatchServer(client::Run& run, ServerLink& server, bool ends_with_it) {
  co_await Sleep(std::chrono::milliseconds(250));
  TrimWorkingSet();
  co_await client::WhenReadable(server.fd());
  if (ends_with_it) run.SendSignal(SIGKILL, true);
}

Task<> HoldToEnd(client::Run& run, ServerLink& server, bool is_local, RunEnded& ended) {
  const bool is_ready = co_await run.Boot();
  if (!is_ready || !run.Start({})) {
    ended = co_await run.Wait();
    server.Post(Failure{ended.code.value_or(Code::kSandboxFailed), ended.cause, ended.facts});
    co_return;
  }
  Fd listener = client::ListenForOwner(run);
  server.Post(TextReply{run.id()});
  co_await Race(AwaitRunsEnd(run, ended), client::Both(client::ServeOwner(run, std::move(listener)),
                                                       WatchServer(run, server, is_local)));
}

}  // namespace

Task<Held> StartHolder(const client::Environment& environment, HoldOrder order) {
  std::pair<Fd, Fd> ends = MakeSocketPair();
  Program program;
  program.path = SiblingProgram("cordon");
  program.arguments.emplace_back(kHolderWord);
  for (const auto& [name, value] : environment.variables)
    program.environment.push_back(fmt::format("{}={}", name, value));
  program.descriptors.front() = *ends.second;
  program.dies_with_parent = false;
  Process first = Spawn(program);
  ends.second = {};
  Channel<std::variant<HoldOrder>, HolderAnswer> holder(std::move(ends.first), "the sandbox's holder");
  holder.Post(order);
  TextReply started = co_await client::Expect<TextReply>(holder, nullptr, After(kCaptureLimit));
  first.Wait();
  Held held;
  held.run = std::move(started.text);
  if (order.is_local) held.lifeline = Duplicate(holder.fd());
  co_return held;
}

int BeHolder(const Instance& instance, client::Environment environment) {
  if (Check(fork(), "go into the background") > 0) return 0;
  setsid();
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
  environment.tool_errors = kDevNull;
  ServerLink server(Fd(STDIN_FILENO), "the server");
  try {
    auto order = server.Expect<HoldOrder>();
    const bool is_local = order.is_local;
    client::Run run = PlanRun(instance, environment, std::move(order));
    RunEnded ended;
    RunToEnd(HoldToEnd(run, server, is_local, ended));
    // No one can resume a served sandbox that has ended.
    if (!is_local && run.has_started() && ended.ending != Ending::kPaused)
      client::RemoveTree(run.saved()->folder());
    return 0;
  } catch (const std::exception& error) {
    server.Post(Failure::Of(error));
    return client::kCordonFailed;
  }
}

}  // namespace cordon::server
