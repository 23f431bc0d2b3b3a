#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/session/run.h"
#include "common/base/text.h"
#include "common/sys/process.h"
#include "server/sandboxes/holder_process.h"

namespace cordon::cli {
namespace {

constexpr std::string_view kAgents = "Agents";
constexpr std::string_view kLife = "A run's life";
constexpr std::string_view kViews = "What runs, and what it did";
constexpr std::string_view kResults = "What a run left";
constexpr std::string_view kReach = "A live run's reach";
constexpr std::string_view kPolicies = "Policies and images";
constexpr std::string_view kPrograms = "For programs";
constexpr std::string_view kHost = "This host";

constexpr auto kCommands = std::to_array<Subcommand>({
    {"run", "Run a command in a new sandbox: cordon run [OPTIONS] -- COMMAND", RunCommand, kLife},
    {"pause", "Pause runs, with their programs' memory, until `cordon resume`", PauseCommand, kLife},
    {"resume", "Go on with a paused run, or an ended one's conversation, changes, home and policy",
     ResumeCommand, kLife},
    {"fork", "Make live copies of a run, memory and all", ForkCommand, kLife},
    {"attach", "Show the terminal of a run that was started with -d -t", AttachCommand, kLife},
    {"ssh-config", "Print the lines that let ssh, and so your editor, into live runs", SshConfigCommand,
     kLife},
    {"exec", "Run a command in a live run: cordon exec RUN -- COMMAND", ExecCommand, kLife},
    {"cp", "Copy files into or out of a live run", CopyCommand, kLife},
    {"kill", "End runs", KillCommand, kLife},
    {"wait", "Wait for a run to end, and exit as it did", WaitCommand, kLife},
    {"logs", "Print a detached run's output", LogsCommand, kLife},
    {"ps", "List your live runs", PsCommand, kViews},
    {"inspect", "Show a run's state and policy", InspectCommand, kViews},
    {"top", "Watch your live runs", TopCommand, kViews},
    {"audit", "Print a run's record", AuditCommand, kViews},
    {"telemetry", "Send your runs' records to an OpenTelemetry collector, as traces", TelemetryCommand,
     kViews},
    {"diff", "Print a run's changes as a patch", DiffCommand, kResults},
    {"apply", "Merge a run's changes into its workspace", ApplyCommand, kResults},
    {"undo", "Take back the last apply in this project", UndoCommand, kResults},
    {"snapshot", "Save a run's files and memory, for other runs to start from", SnapshotCommand, kResults},
    {"rm", "Remove runs' records, logs and changes", RemoveCommand, kResults},
    {"prune", "Remove old runs' records, logs and changes", PruneCommand, kResults},
    {"grant", "Allow a live run more hosts, repositories, packages, ports, money or time", GrantCommand,
     kReach},
    {"revoke", "Take back grants: all, or those named", RevokeCommand, kReach},
    {"init", "Write a cordon.toml for this project", InitCommand, kPolicies},
    {"trust", "Let this project's cordon.toml count, as it is now", TrustCommand, kPolicies},
    {"policy", "Check, explain or suggest a policy", PolicyCommand, kPolicies},
    {"image", "List, fetch or remove your images", ImageCommand, kPolicies},
    {"serve", "Serve the E2B SDKs, and MCP over HTTP", ServeCommand, kPrograms},
    {"key", "Make, list or remove the server's keys", KeyCommand, kPrograms},
    {"mcp", "Give an MCP client a sandbox as tools, over stdio", McpCommand, kPrograms},
    {"up", "Start the daemons (as root)", UpCommand, kHost},
    {"down", "End all runs and stop the daemons (as root)", DownCommand, kHost},
    {"doctor", "Check this host, and say how to fix it", DoctorCommand, kHost},
    {"verify", "Prove Cordon's promises on this host", VerifyCommand, kHost},
    {"metrics", "Print the daemons' metrics for Prometheus", MetricsCommand, kHost},
});

// A closed standard stream would be taken by the next file that we open.
void FillClosedStreams() {
  for (Fd null = Open("/dev/null", O_RDWR); *null <= STDERR_FILENO; null = Open("/dev/null", O_RDWR))
    null.Release();
}

int Main(const std::vector<std::string>& words) {
  try {
    FillClosedStreams();
    RaiseDescriptorLimit();
    if (words.size() == 1 && words.front() == server::kHolderWord)
      return server::BeHolder(OwnInstance(), OwnEnvironment());
    Arguments arguments(
        words, "Cordon runs an AI agent without handing it your keys, your machine or your network.");
    // Only a word that is no command costs a look at the user's own presets.
    const bool is_command =
        !words.empty() && std::ranges::count(kCommands, words.front(), &Subcommand::name) > 0;
    const std::vector<std::string> agents =
        is_command ? std::vector<std::string>() : client::AgentNames(OwnEnvironment());
    std::vector<Subcommand> commands(kCommands.begin(), kCommands.end());
    for (const std::string& agent : agents) {
      if (std::ranges::count(kCommands, agent, &Subcommand::name) == 0 && IsMadeOf(agent, "_-") &&
          !agent.starts_with('-')) {
        commands.push_back(
            {agent, "Start it on a copy of this folder, with what its preset brings", AgentCommand, kAgents});
      }
    }
    if (const Subcommand* command = arguments.Choose(commands)) return command->run(arguments);
    arguments.Examples({"cordon claude --budget 5", "cordon diff && cordon apply", "cordon resume"});
    arguments.Version("cordon " CORDON_VERSION);
    arguments.Parse();
    Print(arguments.Help());
    return 0;
  } catch (const std::exception& error) {
    // From the words themselves, as the failure may be that they cannot be parsed.
    const bool json = std::ranges::find(words, "--json") < std::ranges::find(words, "--");
    SayFailure(Failure::Of(error));
    if (json) PrintJsonError(Failure::Of(error));
    return client::kCordonFailed;
  }
}

}  // namespace
}  // namespace cordon::cli

int main(int argc, char** argv) { return cordon::cli::Main({argv + std::min(argc, 1), argv + argc}); }
