#include <algorithm>

#include <CLI/CLI.hpp>

#include "cli/commands/audit.h"
#include "cli/commands/diff.h"
#include "cli/commands/doctor.h"
#include "cli/commands/exec.h"
#include "cli/commands/run.h"
#include "cli/commands/runs.h"
#include "cli/commands/verify.h"
#include "cli/commands/views.h"
#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/image/cache.h"
#include "client/policy/host_rules.h"
#include "client/policy/packages.h"
#include "client/policy/review.h"
#include "client/policy/suggest.h"
#include "client/policy/text.h"
#include "client/workspace/apply.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"

namespace cordon::cli {
namespace {

class CommandLine {
 public:
  // `command` is what follows `--`, which is not ours to parse.
  explicit CommandLine(std::vector<std::string> command) : command_(std::move(command)) {
    app_.set_version_flag("--version", "cordon " CORDON_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(32);
    AddRun();
    AddLifeCommands();
    AddViews();
    AddChangeCommands();
    AddGrants();
    AddPolicyCommands();
    AddImageCommands();
    AddHostCommands();
  }

  int Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      Fail("{}; see cordon {}--help", error.what(),
           app_.get_subcommands().empty() ? "" : app_.get_subcommands().front()->get_name() + " ");
    }
    if (app_.get_subcommands().empty()) Print(app_.help());
    return status_;
  }

 private:
  CLI::App& Add(const std::string& name, const std::string& help, std::function<void()> action,
                CLI::App* parent = nullptr) {
    CLI::App& command = *(parent ? parent : &app_)->add_subcommand(name, help)->callback(std::move(action));
    return parent ? command : *command.group(group_);
  }

  CLI::App& WithJson(CLI::App& command) {
    command.add_flag("--json", json_, "Print JSON");
    return command;
  }

  CLI::App& WithRun(CLI::App& command) {
    command.add_option("RUN", run_, "A name, an id or last")->required()->type_name("");
    return command;
  }

  CLI::App& WithFollow(CLI::App& command) {
    command.add_flag("-f,--follow", follow_, "Go on until the run ends");
    return command;
  }

  static void AddList(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                      const std::string& value_name, const std::string& help) {
    command.add_option(flag, values, help)->option_text(value_name)->allow_extra_args(false);
  }

  void AddPolicyOptions(CLI::App& command) {
    command.add_option("--policy", policy_.file, "A policy in TOML; flags go on top of it")
        ->type_name("FILE");
    for (const PolicyFlag& flag : PolicyFlags()) {
      auto& values = policy_.flags[flag.name];
      if (flag.value_name.empty()) {
        command.add_flag_callback("--" + flag.name, [&values] { values.emplace_back(); }, flag.help);
      } else {
        AddList(command, "--" + flag.name, values, flag.value_name, flag.help);
      }
    }
  }

  void RefuseStrayWords(const std::string& name) {
    const auto stray = app_.get_subcommand(name)->remaining();
    if (!stray.empty() && stray.front().starts_with('-')) {
      std::vector<std::string> flags;
      for (const CLI::Option* option : app_.get_subcommand(name)->get_options()) {
        for (const std::string& flag : option->get_lnames()) flags.push_back("--" + flag);
      }
      const std::string hint = SuggestChoice(stray.front().substr(0, stray.front().find('=')), flags);
      Fail("there is no flag {}; {}", stray.front(),
           hint.ends_with('?') ? hint : fmt::format("see cordon {} --help", name));
    }
    if (!stray.empty()) Fail("put -- before the command: cordon {} … -- {} …", name, stray.front());
  }

  void AddRun() {
    group_ = "A run's life";
    CLI::App& run = Add("run", "Run a command in a new sandbox: cordon run [OPTIONS] -- COMMAND", [this] {
      RefuseStrayWords("run");
      status_ = RunCommand(instance_, {policy_, run_, report_, command_, detach_, json_});
    });
    run.allow_extras();
    run.add_option("--name", run_, "A name to know the run by")->type_name("NAME");
    run.add_flag("-d,--detach", detach_,
                 "Print the run's id, and leave it running; it then needs no command");
    run.add_flag("--json", json_, "Print that id as JSON")->needs("--detach");
    run.add_option("--report", report_, "Write how the run ended, and what it spent, as JSON")
        ->type_name("FILE");
    AddPolicyOptions(run);
  }

  void AddLifeCommands() {
    CLI::App& exec = WithRun(Add("exec", "Run a command in a live run: cordon exec RUN -- COMMAND", [this] {
      RefuseStrayWords("exec");
      status_ = ExecCommand(instance_, {run_, command_, words_, word_});
    }));
    exec.allow_extras();
    AddList(exec, "--env", words_, "K=V", "Set a variable; K alone copies yours");
    exec.add_option("--cwd", word_, "The folder to start in (/work)")->type_name("DIR");

    CLI::App& copy =
        Add("cp", "Copy files into or out of a live run", [this] { CopyFiles(instance_, run_, word_); });
    copy.add_option("SOURCE", run_, "A path, or RUN:PATH")->required()->type_name("");
    copy.add_option("TARGET", word_, "RUN:PATH, or a path")->required()->type_name("");

    CLI::App& kill =
        Add("kill", "End runs", [this] { KillRuns(instance_, words_, word_.empty() ? "KILL" : word_); });
    kill.add_option("RUN", words_, "A name, an id or last")->required()->type_name("");
    kill.add_option("-s,--signal", word_, "Send the command this signal instead")->type_name("SIGNAL");

    WithJson(WithRun(Add("wait", "Wait for a run to end, and exit as it did",
                         [this] { status_ = WaitForRun(instance_, run_, json_); })));
    WithFollow(WithRun(
        Add("logs", "Print a detached run's output", [this] { PrintLog(instance_, run_, follow_); })));
  }

  void AddViews() {
    group_ = "What runs, and what it did";
    WithJson(Add("ps", "List your live runs", [this] {
      ListRuns(instance_, all_, json_);
    })).add_flag("-a,--all", all_, "Those that have ended too");
    WithJson(WithRun(
        Add("inspect", "Show a run's state and policy", [this] { InspectRun(instance_, run_, json_); })));
    WithJson(Add("top", "Watch your live runs", [this] { ShowTop(instance_, json_); }));

    CLI::App& audit = WithJson(WithFollow(Add("audit", "Print a run's record", [this] {
      if (!app_.get_subcommand("audit")->get_subcommands().empty()) return;
      if (run_.empty()) Fail("say which run: cordon audit last");
      PrintAudit(instance_, run_, follow_, json_);
    })));
    audit.add_option("RUN", run_, "A name, an id, last, or a record's file")->type_name("");
    CLI::App& verify = Add(
        "verify", "Check that a record is as the host sealed it",
        [this] { status_ = VerifyAudit(instance_, run_, word_, json_) ? 0 : 1; }, &audit);
    WithJson(WithRun(verify))
        .add_option("--key", word_, "The public key of the host that sealed it (this one's)")
        ->type_name("FILE");
    Add("key", "Print this host's public key", [this] { PrintDocument(KeyQuery{}); }, &audit);
  }

  void AddChangeCommands() {
    group_ = "What a run left";
    CLI::App& diff = WithJson(WithRun(Add("diff", "Print a run's changes as a patch", [this] {
      const DiffForm form = all_ ? DiffForm::kStat : DiffForm::kPatch;
      PrintDiff(KeptChanges(instance_, OwnEnvironment(), run_, Paths()), json_ ? DiffForm::kJson : form);
    })));
    diff.add_flag("--stat", all_, "Only the files and their counts");
    CLI::App& apply = WithRun(Add("apply", "Make a run's changes in its workspace", [this] {
      status_ = Apply(KeptChanges(instance_, OwnEnvironment(), run_, Paths())) ? 0 : 1;
    }));
    for (CLI::App* command : {&diff, &apply})
      command->add_option("PATH", words_, "Only these")->type_name("");

    Add("rm", "Remove runs' records, logs and changes", [this] { RemoveRuns(instance_, words_); })
        .add_option("RUN", words_, "A name, an id or last")
        ->required()
        ->type_name("");
    Add("prune", "Remove those of your old runs",
        [this] { PruneRuns(instance_, word_.empty() ? "7d" : word_); })
        .add_option("--older-than", word_, "0 removes every ended run (7d)")
        ->type_name("TIME");
  }

  void AddGrants() {
    group_ = "A live run's reach";
    CLI::App& grant = Add("grant", "Let a live run through one more door",
                          [this] { GrantOrRevoke(instance_, grant_, false); });
    CLI::App& revoke = Add("revoke", "Take back grants: all, or those named",
                           [this] { GrantOrRevoke(instance_, grant_, true); });
    for (CLI::App* command : {&grant, &revoke}) {
      command->add_option("RUN", grant_.run, "A name, an id or last")->required()->type_name("");
      AddList(*command, "--allow", grant_.allow, "HOST[:PORT]", "A host");
      AddList(*command, "--push", grant_.push, "GLOB", "Branches to push");
    }
    AddList(grant, "--allow-private", grant_.allow_private, "HOST[:PORT]", "A host with a private address");
    grant.add_option("--budget", grant_.budget, "Dollars to add")->type_name("USD");
    grant.add_option("--for", grant_.duration, "How long it lasts (as long as the run)")->type_name("TIME");
    grant.add_flag("--once", grant_.once, "For one connection, request or push");
  }

  void AddPolicyCommands() {
    group_ = "Policies and images";
    CLI::App& policy = *Add("policy", "Check, explain or suggest a policy", {}).require_subcommand(1);
    Add(
        "check", "Report a policy's errors, and rules that can never match",
        [this] {
          const auto warnings = PolicyWarnings(EffectivePolicy(OwnEnvironment(), policy_));
          std::ranges::for_each(warnings, Say);
          if (warnings.empty()) Print(Printable(policy_.file) + " is sound\n");
          status_ = warnings.empty() ? 0 : 1;
        },
        &policy)
        .add_option("FILE,--policy", policy_.file, "The policy")
        ->required()
        ->type_name("");

    CLI::App& explain = Add(
        "explain", "Print the policy that a run would have, or what it says of a URL", [this] { Explain(); },
        &policy);
    explain.add_option("URL", words_, "Or a host. A FILE.toml here is the policy")->type_name("");
    explain.add_option("--method", method_, "The request's (GET)")->type_name("METHOD");
    // Building so many options again is a noticeable part of a run's start.
    explain.preparse_callback([this, &explain](size_t /*arguments*/) { AddPolicyOptions(explain); });

    WithRun(Add(
        "suggest", "Print the smallest policy that allows what a run tried",
        [this] { Print(SuggestPolicy(ReadRecord(instance_, run_))); }, &policy));
    Add("schema", "Print a JSON Schema of policy files, for editors", [] { Print(PolicySchema()); }, &policy);
  }

  void Explain() {
    for (const std::string& word : words_) {
      std::string& meant = Lowercase(word).ends_with(".toml") && policy_.file.empty() ? policy_.file : word_;
      if (!std::exchange(meant, word).empty()) Fail("give one URL at a time");
    }
    Policy policy = EffectivePolicy(OwnEnvironment(), policy_);
    if (word_.empty()) {
      Print(PolicyToml(policy));
      return;
    }
    AllowRegistries(OwnEnvironment(), policy);
    const auto [allowed, why] = ExplainRequest(policy, ParseMethod(method_), word_);
    Print(Printable(why) + "\n");
    status_ = allowed ? 0 : 1;
  }

  void AddImageCommands() {
    CLI::App& image = *Add("image", "List, fetch or remove your images", {}).require_subcommand(1);
    WithJson(Add("ls", "List them", [this] { PrintImages(json_); }, &image));
    Add(
        "pull", "Unpack one now, or bring it up to date",
        [this] { OpenImage(OwnEnvironment(), NormalImage(OwnEnvironment(), word_), true); }, &image)
        .add_option("IMAGE", word_, "As --image takes it")
        ->required()
        ->type_name("");
    Add(
        "rm", "Remove them",
        [this] {
          for (const auto& name : words_) RemoveImage(OwnEnvironment(), name);
        },
        &image)
        .add_option("IMAGE", words_, "A reference or a digest")
        ->required()
        ->type_name("");
  }

  void AddHostCommands() {
    group_ = "This host";
    Add("up", "Start the daemons (as root)", [this] { Up(instance_); });
    Add("down", "End all runs and stop the daemons (as root)", [this] { Down(instance_); });
    WithJson(Add("doctor", "Check this host, and say how to mend it",
                 [this] { status_ = Doctor(instance_, json_) ? 0 : 1; }));
    WithJson(Add("verify", "Prove Cordon's promises on this host",
                 [this] { status_ = Verify(instance_, json_) ? 0 : 1; }));
    Add("metrics", "Print the daemons' metrics for Prometheus", [this] { PrintDocument(MetricsQuery{}); });
  }

  void PrintDocument(const Message& query) const {
    Print(ConnectToLauncher(instance_, StartDaemons::kIfRoot).Ask<Document>(query).text);
  }

  // As git takes them, after `--` too.
  std::vector<std::string> Paths() const {
    std::vector<std::string> paths = words_;
    paths.insert(paths.end(), command_.begin(), command_.end());
    return paths;
  }

  CLI::App app_{"Cordon runs an AI agent without handing it your keys, your machine or your network.",
                "cordon"};
  Instance instance_ = Instance::FromEnvironment();
  std::string group_;

  // Only one command is ever given, so they share these.
  std::vector<std::string> command_;
  PolicyOptions policy_;
  GrantOptions grant_;
  std::string run_;
  std::string report_;
  std::string method_ = "GET";
  std::string word_;
  std::vector<std::string> words_;
  bool all_ = false;
  bool detach_ = false;
  bool follow_ = false;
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
