#include <algorithm>
#include <array>

#include "cli/commands/audit.h"
#include "cli/commands/commands.h"
#include "cli/options/policy_options.h"
#include "cli/tty/output.h"
#include "client/authoring/review.h"
#include "client/authoring/suggest.h"
#include "client/authoring/text.h"
#include "client/bring/belongings.h"
#include "client/policy/host_rules.h"
#include "client/policy/packages.h"
#include "client/policy/standing.h"
#include "client/runs/records.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

int PolicyCheckCommand(Arguments& arguments) {
  std::string file;
  arguments.Required("FILE,--policy", file, "The policy");
  arguments.Parse();
  const auto warnings =
      client::PolicyWarnings(client::EffectivePolicy(OwnEnvironment(), client::PolicyOptions{{file}}));
  std::ranges::for_each(warnings, Say);
  if (warnings.empty()) Print(Printable(file) + " is sound\n");
  return warnings.empty() ? 0 : 1;
}

std::string BroughtComments(const Policy& policy) {
  if (!policy.Brings()) return "";
  const auto agent =
      policy.agent.empty() ? std::nullopt : std::optional(client::FindAgent(OwnEnvironment(), policy.agent));
  const client::Belongings belongings(OwnEnvironment(), policy, agent, client::Scrubber({}));
  std::string text =
      belongings.sources().empty() ? "" : "\n# It brings these, without the credentials in them:\n";
  for (const std::string& source : belongings.sources()) text += fmt::format("#   {}\n", Printable(source));
  return text;
}

int PolicyExplainCommand(Arguments& arguments) {
  client::PolicyOptions options;
  std::vector<std::string> words;
  std::string method = "GET";
  arguments.Optional("URL", words, "Or a host. A FILE.toml here is the policy");
  arguments.Option("--method", method, "METHOD", "The request's (GET)");
  AddPolicyOptions(arguments, options);
  arguments.Parse();
  std::string url;
  for (const std::string& word : words) {
    if (Lowercase(word).ends_with(".toml") && !word.contains("://")) {
      options.files.push_back(word);
    } else if (!std::exchange(url, word).empty()) {
      Fail("give one URL at a time");
    }
  }

  const client::Environment& environment = OwnEnvironment();
  Policy policy = client::StackedPolicy(
      environment,
      client::WithStandingPolicies(environment, {client::PolicyLayer::Read(environment, options)}));
  if (url.empty()) {
    Print(client::PolicyToml(policy) + BroughtComments(policy));
    return 0;
  }
  client::AllowRegistries(OwnEnvironment(), policy);
  const auto [allowed, why] = client::ExplainRequest(policy, client::ParseMethod(method), url);
  Print(Printable(why) + "\n");
  return allowed ? 0 : 1;
}

int PolicySuggestCommand(Arguments& arguments) {
  std::string run;
  arguments.Required("RUN", run);
  arguments.Parse();
  Print(client::SuggestPolicy(client::ResultOf(client::ReadRecord(OpenRecord(run)))));
  return 0;
}

int PolicySchemaCommand(Arguments& arguments) {
  arguments.Parse();
  Print(client::PolicySchema());
  return 0;
}

}  // namespace

int PolicyCommand(Arguments& arguments) {
  return arguments.RunOneOf(std::to_array<Subcommand>({
      {"check", "Report a policy's errors, and rules that can never match", PolicyCheckCommand},
      {"explain", "Print the policy that a run would have, or what it says of a URL", PolicyExplainCommand},
      {"suggest", "Print the smallest policy that allows what a run tried", PolicySuggestCommand},
      {"schema", "Print a JSON Schema of policy files, for editors", PolicySchemaCommand},
  }));
}

}  // namespace cordon::cli
