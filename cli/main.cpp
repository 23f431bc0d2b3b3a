#include <unistd.h>

#include <algorithm>

#include <CLI/CLI.hpp>

#include "cli/daemons.h"
#include "cli/doctor.h"
#include "cli/output.h"
#include "cli/run.h"
#include "cli/runs.h"

namespace cordon::cli {
namespace {

void AddPolicyOptions(CLI::App& command, PolicyOptions& options) {
  command.add_option("--policy", options.file, "A policy in TOML; flags go on top of it")->type_name("FILE");
  for (const PolicyFlag& flag : PolicyFlags()) {
    auto& values = options.flags[flag.name];
    if (flag.value_name.empty()) {
      command.add_flag_callback("--" + flag.name, [&values] { values.emplace_back(); }, flag.help);
    } else {
      command.add_option("--" + flag.name, values, flag.help)
          ->option_text(flag.value_name)
          ->allow_extra_args(false);
    }
  }
}

class CommandLine {
 public:
  // `command` is what follows `--`, which is not ours to parse.
  explicit CommandLine(std::vector<std::string> command) : run_{.command = std::move(command)} {
    app_.set_version_flag("--version", "cordon " CORDON_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(28);
    AddRun();
    AddRunControl();
    AddHostCommands();
  }

  int Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      Fail("{}; see cordon {}--help", error.what(), app_.get_subcommands().empty() ? "" : Chosen() + " ");
    }
    if (app_.get_subcommands().empty()) Print(app_.help());
    return status_;
  }

 private:
  std::string Chosen() const { return app_.get_subcommands().front()->get_name(); }

  CLI::App& Add(const std::string& name, const std::string& help, std::function<void()> action) {
    return *app_.add_subcommand(name, help)->callback(std::move(action));
  }

  void AddJsonFlag(CLI::App& command) { command.add_flag("--json", json_, "Print JSON"); }

  void AddRun() {
    CLI::App& run = Add("run", "Run a command in a new sandbox: cordon run [OPTIONS] -- COMMAND", [this] {
      const auto stray = app_.get_subcommand("run")->remaining();
      if (!stray.empty() && stray.front().starts_with('-'))
        Fail("there is no flag {}; see cordon run --help", stray.front());
      if (!stray.empty()) Fail("put -- before the command: cordon run [OPTIONS] -- {} …", stray.front());
      status_ = RunCommand(instance_, run_);
    });
    run.allow_extras();
    run.add_option("--name", run_.name, "A name to know the run by")->type_name("NAME");
    run.add_option("--report", run_.report, "Write how the run ended, and what it spent, as JSON")
        ->type_name("FILE");
    AddPolicyOptions(run, run_.policy);
  }

  void AddRunControl() {
    AddJsonFlag(Add("ps", "List your live runs", [this] { ListRuns(instance_, json_); }));
    CLI::App& kill = Add("kill", "End runs", [this] { KillRuns(instance_, runs_, signal_); });
    kill.add_option("RUN", runs_, "A name, an id or last")->required()->type_name("");
    kill.add_option("-s,--signal", signal_, "Send the command this signal instead")->type_name("SIGNAL");
  }

  void AddHostCommands() {
    Add("up", "Start the daemons (as root)", [this] { Up(instance_); });
    Add("down", "End all runs and stop the daemons (as root)", [this] { Down(instance_); });
    AddJsonFlag(Add("doctor", "Check this host, and say how to mend it",
                    [this] { status_ = Doctor(instance_, json_) ? 0 : 1; }));
  }

  CLI::App app_{"Cordon runs an AI agent without handing it your keys, your machine or your network.",
                "cordon"};
  Instance instance_ = Instance::FromEnvironment();
  RunOptions run_;
  std::vector<std::string> runs_;
  std::string signal_ = "KILL";
  bool json_ = false;
  int status_ = 0;
};

// A closed standard stream would be taken by the next file that we open.
void FillClosedStreams() {
  for (Fd null = Open("/dev/null", O_RDWR); *null <= STDERR_FILENO; null = Open("/dev/null", O_RDWR))
    null.Release();
}

}  // namespace
}  // namespace cordon::cli

int main(int argc, char** argv) {
  try {
    cordon::cli::FillClosedStreams();
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    return cordon::cli::CommandLine({dashes == end ? end : dashes + 1, end})
        .Execute(static_cast<int>(dashes - argv), argv);
  } catch (const std::exception& error) {
    cordon::cli::Say(error.what());
    return cordon::cli::kCordonFailed;
  }
}
