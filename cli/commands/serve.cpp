// The commands that offer sandboxes to programs.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands/commands.h"
#include "cli/options/policy_options.h"
#include "cli/tty/output.h"
#include "client/host/launcher.h"
#include "client/image/cache.h"
#include "common/base/text.h"
#include "server/api/server.h"
#include "server/base/keys.h"
#include "server/mcp/session.h"

namespace cordon::cli {
namespace {

server::Keys OwnKeys() {
  const fs::path state = server::UsualStateFolder(OwnEnvironment());
  MakeFolder(state, 0700);
  return {state, OwnEnvironment()};
}

int KeyCreateCommand(Arguments& arguments) {
  server::Key key;
  std::map<std::string, std::string> numbers;
  std::vector<std::string> templates;
  client::PolicyOptions policy;
  arguments.Required("NAME", key.name, "A name for the key");
  arguments.Option("--total-budget", numbers["budget"], "USD",
                   "Dollars that all its sandboxes may ever spend on models");
  arguments.Option("--max-live", numbers["live"], "N", "Sandboxes that may run at once (100)");
  arguments.Option("--max-stored", numbers["stored"], "N",
                   "Of each: sandboxes, snapshots and volumes (1000)");
  arguments.Option("--rate", numbers["rate"], "N", "Calls to the API in a second (500)");
  arguments.Option("--template", templates, "NAME=IMAGE", "Offer an image as a template");
  arguments.Option("--pull", key.pulls, "GLOB", "Let it name matching images, such as 'docker.io/library/*'");
  arguments.Flag("--public-ports", key.has_public_ports, "Let whoever knows a sandbox's id reach its ports");
  AddPolicyOptions(arguments, policy, false);
  arguments.Examples({"cordon key create app --packages pip --llm anthropic --total-budget 100"});
  arguments.Parse();
  if (!numbers["budget"].empty()) key.total_budget = ParseDollars(numbers["budget"]);
  for (const auto& [name, field] :
       {std::pair{"live", &key.max_live}, {"stored", &key.max_stored}, {"rate", &key.requests_per_second}}) {
    if (!numbers[name].empty()) *field = ParseCount(numbers[name]);
  }
  for (const std::string& text : templates) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) Fail("--template takes NAME=IMAGE, and not {}", text);
    key.images[text.substr(0, equals)] = client::NormalImage(OwnEnvironment(), text.substr(equals + 1), {});
  }
  key.policy = client::PolicyLayer::Read(OwnEnvironment(), policy);
  Print(OwnKeys().Create(std::move(key)) + "\n");
  return 0;
}

int KeyListCommand(Arguments& arguments) {
  bool json = false;
  arguments.Json(json);
  arguments.Parse();
  json::array list;
  std::vector<std::vector<std::string>> rows = {{"NAME", "CREATED", "MAX LIVE", "TOTAL BUDGET"}};
  std::vector<server::Key> keys = OwnKeys().List();
  std::ranges::sort(keys, {}, &server::Key::name);
  for (const server::Key& key : keys) {
    list.push_back({{"name", key.name},
                    {"created", FormatTime(key.created_ms)},
                    {"max_live", key.max_live},
                    {"total_budget", Encode(key.total_budget)}});
    rows.push_back({key.name, FormatTime(key.created_ms), std::to_string(key.max_live),
                    key.total_budget ? FormatDollars(*key.total_budget) : "-"});
  }
  json ? Print(JsonLine(list)) : PrintTable(rows);
  return 0;
}

int KeyRemoveCommand(Arguments& arguments) {
  std::vector<std::string> names;
  arguments.Required("NAME", names, "A key");
  arguments.Parse();
  for (const std::string& name : names) OwnKeys().Remove(name);
  return 0;
}

constexpr auto kKeyCommands = std::to_array<Subcommand>({
    {"create", "Make a key and print it; its flags are the most that its sandboxes may have",
     KeyCreateCommand},
    {"ls", "List the keys", KeyListCommand},
    {"rm", "Remove keys, with their sandboxes, snapshots and volumes", KeyRemoveCommand},
});

void PrintVariables(const std::string& url, bool makes_first_key) {
  const server::Keys keys = OwnKeys();
  if (makes_first_key && keys.List().empty()) {
    Print(fmt::format("export E2B_API_KEY={}\n", keys.Create({.name = "first", .policy = {"/"}})));
    Say("that key is shown only now, and its sandboxes have no network; `cordon key create` makes others");
  }
  Print(fmt::format("export E2B_API_URL={0}\nexport E2B_SANDBOX_URL={0}\n", url));
}

// Connections may still be open, so nothing is unwound.
[[noreturn]] void ExitDrained() {
  Say("the node is drained");
  _exit(0);
}

void PrepareToHoldSecrets() {
  Check(prctl(PR_SET_DUMPABLE, 0), "keep secrets out of core dumps");
  std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

int KeyCommand(Arguments& arguments) { return arguments.RunOneOf(kKeyCommands); }

int ServeCommand(Arguments& arguments) {
  bool makes_no_key = false;
  std::string shared;
  server::ServerOptions options{
      .on_ready = [&](const std::string& url) { PrintVariables(url, !makes_no_key && shared.empty()); }};
  arguments.Option("--listen", options.listen, "ADDRESS",
                   "Where to listen (127.0.0.1:4980); any but loopback needs TLS");
  arguments.Option("--domain", options.domain, "NAME", "A sandbox's ports are at PORT-ID.NAME (localhost)");
  arguments.Option("--tls-cert", options.certificate, "FILE",
                   "A certificate chain in PEM, for NAME and *.NAME");
  arguments.Option("--tls-key", options.private_key, "FILE", "Its key");
  arguments.Option("--cluster", shared, "FOLDER",
                   "Be one node of the servers that share this folder; SIGTERM drains it");
  arguments.Option("--node-listen", options.node_listen, "ADDRESS",
                   "Where the cluster's other nodes reach this one");
  arguments.Flag("--no-first-key", makes_no_key, "Make no key, as what is printed goes to a log");
  arguments.Parse();
  if (options.domain.empty() || !IsMadeOf(options.domain, ".-"))
    Fail("--domain takes a name, such as sandboxes.example.org");
  if (shared.empty() != options.node_listen.empty()) Fail("--cluster and --node-listen go together");
  Fd drain_signal;
  if (!shared.empty()) {
    options.shared = OwnEnvironment().Absolute(shared);
    if (!fs::is_directory(options.shared)) Fail("--cluster: there is no folder {}", shared);
    drain_signal = CatchSignals({SIGTERM});
    options.drain_signal = *drain_signal;
    options.on_drained = ExitDrained;
  }
  options.state = server::UsualStateFolder(OwnEnvironment());
  PrepareToHoldSecrets();
  client::ResultOf(
      client::QueryNetwork(OwnInstance(), client::StartDaemons::kIfRoot));  // To fail now, if at all.
  RunToEnd(server::Serve(OwnInstance(), OwnEnvironment(), std::move(options)));
  return 0;
}

int McpCommand(Arguments& arguments) {
  client::PolicyOptions policy;
  AddPolicyOptions(arguments, policy, false);
  arguments.Examples({"claude mcp add sandbox -- cordon mcp --workspace . --packages npm"});
  arguments.Parse();
  PrepareToHoldSecrets();
  RunToEnd(server::ServeMcp(OwnInstance(), OwnEnvironment(),
                            client::PolicyLayer::Read(OwnEnvironment(), policy), STDIN_FILENO,
                            STDOUT_FILENO));
  return 0;
}

}  // namespace cordon::cli
