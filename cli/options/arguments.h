#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace cordon::cli {

class Arguments;

struct Subcommand {
  std::string_view name;
  std::string_view help;
  int (*run)(Arguments& arguments);  // Returns the exit status.
  std::string_view group = "Subcommands";
};

// The command line. A command declares its own options, and then calls Parse. Only the options of the command
// that is given are ever built, since building them all would be a noticeable part of a run's start.
class Arguments {
 public:
  Arguments(std::vector<std::string> words, std::string_view description);
  ~Arguments();

  // If the next word names one of these, it is used up and that one is returned. If not, --help lists them.
  const Subcommand* Choose(std::span<const Subcommand> subcommands);
  // The word that chose the last subcommand.
  std::string chosen() const { return name_.substr(name_.rfind(' ') + 1); }
  // For a command that is nothing but its subcommands.
  int RunOneOf(std::span<const Subcommand> subcommands);

  void Flag(const std::string& names, bool& value, const std::string& help);
  void Json(bool& value) { Flag("--json", value, "Print JSON"); }
  // Each use of the flag adds an empty item.
  void Flag(const std::string& names, std::vector<std::string>& uses, const std::string& help);
  void Option(const std::string& names, std::string& value, const std::string& value_name,
              const std::string& help);
  void Option(const std::string& names, std::vector<std::string>& values, const std::string& value_name,
              const std::string& help);
  void Required(const std::string& name, std::string& value, const std::string& help = kRunHelp);
  void Required(const std::string& name, std::vector<std::string>& values,
                const std::string& help = kRunHelp);
  void Optional(const std::string& name, std::string& value, const std::string& help);
  void Optional(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void Examples(const std::vector<std::string>& lines);
  void Version(const std::string& text);

  // Throws if the words do not fit. For --help or --version, it prints that and exits.
  void Parse();
  // The same, for a command that takes another after `--`, which it returns.
  std::vector<std::string> ParseWithCommand();
  const std::vector<std::string>& after_dashes() const { return after_dashes_; }
  std::string Help() const;

 private:
  static constexpr const char* kRunHelp = "A name, an id or last";

  CLI::App& app();

  std::vector<std::string> words_;
  std::vector<std::string> after_dashes_;
  std::string name_ = "cordon";  // With the subcommands that have been chosen.
  std::string description_;
  std::unique_ptr<CLI::App> app_;
};

}  // namespace cordon::cli
