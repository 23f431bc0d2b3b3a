// The commands that act on a live run, or wait for one.

#include <algorithm>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/tty/escape_filter.h"
#include "cli/tty/output.h"
#include "client/policy/host_rules.h"
#include "client/policy/values.h"
#include "client/runs/live_runs.h"
#include "client/runs/log.h"
#include "client/runs/records.h"
#include "client/session/holder.h"
#include "client/session/run.h"
#include "common/base/text.h"
#include "common/net/address.h"

namespace cordon::cli {
namespace {

int ParseSignal(std::string_view text) {
  const std::string_view name = EqualsIgnoringCase(text.substr(0, 3), "SIG") ? text.substr(3) : text;
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* known = sigabbrev_np(signal);
    if (name == std::to_string(signal) || (known && EqualsIgnoringCase(name, known))) return signal;
  }
  Fail("there is no signal \"{}\"; give a name such as TERM, or its number", text);
}

Task<> PrintLog(std::string run, bool follow) {
  auto log = co_await client::LineReader::Open(OwnInstance(), run, OpenStored::Part::kLog, follow);
  if (!log) Fail(Code::kNotFound, "only a run with --detach has a log; this one's output went to its caller");
  std::map<int, EscapeFilter> filters;  // For the streams that are terminals.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (isatty(stream) != 0) filters[stream];
  }
  co_await log->ForEach([&](std::string_view line) {
    auto piece = client::ParseLogLine(line);
    if (piece && filters.contains(piece->stream)) piece->bytes = filters[piece->stream].Feed(piece->bytes);
    piece ? WriteAll(piece->stream, piece->bytes, "the log") : Say("earlier output is no longer kept");
  });
}

void GrantForGood(const std::string& run, const client::FlagValues& flags) {
  const auto variables = client::ResultOf(client::RequestWidening(OwnInstance(), run, flags));
  for (const auto& [name, values] : flags) Say(fmt::format("granted --{} {}", name, Join(values, ", ")));
  if (!variables.empty()) {
    Say(fmt::format("programs that are running lack {}; those that `cordon exec` starts have them",
                    FirstFew(variables, 3)));
  }
}

// The options that `grant` and `revoke` share.
struct GrantTarget {
  std::string run;
  std::vector<std::string> allow;
  std::vector<std::string> push;
  std::vector<std::string> features;

  explicit GrantTarget(Arguments& arguments) {
    arguments.Required("RUN", run);
    arguments.Option("--allow", allow, "HOST[:PORT]", "A host");
    arguments.Option("--push", push, "GLOB", "Branches to push");
    arguments.Option("--feature", features, "NAME", "A hosted tool, or a field of a call to a model");
  }

  Grant ToGrant() const {
    Grant grant{.push = push};
    for (const auto& host : allow) client::SetHost(grant.allow.emplace_back(), host);
    LlmPolicy named;
    for (const auto& feature : features) client::AddFeature(named, feature);
    grant.features = named.features;
    return grant;
  }
};

}  // namespace

int KillCommand(Arguments& arguments) {
  std::vector<std::string> runs;
  std::string signal = "KILL";
  arguments.Required("RUN", runs);
  arguments.Option("-s,--signal", signal, "SIGNAL", "Send the command this signal instead");
  arguments.Parse();
  const int number = ParseSignal(signal);
  int status = 0;
  for (const std::string& run : runs) {
    try {
      RunToEnd(client::SendSignalToRun(OwnInstance(), run, number));
    } catch (const Error& error) {  // One that fails does not spare the rest.
      SayFailure(Failure::Of(error));
      status = client::kCordonFailed;
    }
  }
  return status;
}

int WaitCommand(Arguments& arguments) {
  std::string run;
  bool json = false;
  arguments.Required("RUN", run);
  arguments.Json(json);
  arguments.Parse();
  const json::value report = client::ResultOf(client::WaitForRun(OwnInstance(), run));
  if (json) Print(JsonLine(report));
  if (const auto cause = TextOf(Field(report, "cause")); !json && !cause.empty())
    Say(fmt::format("{}{}", Field(report, "code") == "paused" ? "paused by " : "", cause));
  return static_cast<int>(CountOf(Field(report, "status")).value_or(client::kCordonFailed));
}

int LogsCommand(Arguments& arguments) {
  std::string run;
  bool follow = false;
  arguments.Required("RUN", run);
  arguments.Flag("-f,--follow", follow, "Go on until the run ends");
  arguments.Parse();
  RunToEnd(PrintLog(run, follow));
  return 0;
}

int GrantCommand(Arguments& arguments) {
  GrantTarget target(arguments);
  std::vector<std::string> allow_private;
  std::string budget;
  std::string duration;
  std::string timeout;
  bool once = false;
  arguments.Option("--allow-private", allow_private, "HOST[:PORT]", "A host with a private address");
  arguments.Option("--budget", budget, "USD", "Dollars to add");
  arguments.Option("--timeout", timeout, "TIME", "Time to add to its limit");
  arguments.Option("--for", duration, "TIME", "How long it lasts (as long as the run)");
  arguments.Flag("--once", once, "For one connection, request or push");
  client::FlagValues lasting;
  arguments.Option("--git", lasting["git"], "URL", "A repository, for the rest of the run");
  arguments.Option("--packages", lasting["packages"], "LIST",
                   "Package managers' registries, for the rest of the run");
  arguments.Option("--publish", lasting["publish"], "[OUTSIDE:]PORT",
                   "A port to publish, for the rest of the run");
  arguments.Parse();
  std::erase_if(lasting, [](const auto& flag) { return flag.second.empty(); });

  Grant grant = target.ToGrant();
  grant.once = once;
  for (const auto& host : allow_private)
    client::SetHost(grant.allow.emplace_back(AllowRule{.is_private = true}), host);
  if (!budget.empty()) grant.dollars = ParseDollars(budget);
  if (!duration.empty()) grant.until_ms = NowMs() + static_cast<int64_t>(ParseDuration(duration));
  const bool is_empty =
      grant.allow.empty() && grant.push.empty() && grant.features.empty() && grant.dollars == 0;
  if (is_empty && timeout.empty() && lasting.empty()) {
    Fail(
        "say what to grant: --allow, --push, --feature, --budget, --timeout, --git, --packages or --publish");
  }
  if (!lasting.empty() && (once || !duration.empty()))
    Fail("a repository, packages or a port last as long as the run; grant them without --once or --for");
  if (once && grant.dollars > 0) Fail("--once is for a host or a push; a budget is used up by itself");
  if (once && !grant.features.empty())
    Fail("--once is for a host or a push; bound a feature with --for TIME");
  // First, as the gateway of a run that is out of time takes no grant.
  if (!timeout.empty()) {
    RunToEnd(client::ExtendTimeLimit(OwnInstance(), target.run, ParseDuration(timeout)));
    Say(fmt::format("granted {} more", FormatDuration(ParseDuration(timeout))));
  }
  if (!lasting.empty()) GrantForGood(target.run, lasting);
  if (is_empty) return 0;
  Say("granted " + client::ResultOf(client::ChangeGrants(OwnInstance(), target.run, grant)));
  if (std::ranges::any_of(grant.allow,
                          [](const AllowRule& rule) { return Address::Parse(rule.host).has_value(); })) {
    Say("a granted address is reached only with $CORDON_GATEWAY as the proxy; any other way needs a new run "
        "with --direct");
  }
  return 0;
}

int RevokeCommand(Arguments& arguments) {
  GrantTarget target(arguments);
  arguments.Parse();
  Grant grant = target.ToGrant();
  grant.revoked = true;
  const std::string revoked = client::ResultOf(client::ChangeGrants(OwnInstance(), target.run, grant));
  Say("revoked " + (revoked.empty() ? "nothing, as it has no grants" : revoked));
  return 0;
}

}  // namespace cordon::cli
