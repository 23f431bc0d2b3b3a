#include "cli/options/arguments.h"

#include <algorithm>
#include <cstdlib>

#include <CLI/CLI.hpp>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"

namespace cordon::cli {

Arguments::Arguments(std::vector<std::string> words, std::string_view description)
    : words_(std::move(words)), description_(description) {
  const auto dashes = std::ranges::find(words_, "--");
  if (dashes != words_.end()) after_dashes_.assign(dashes + 1, words_.end());
  words_.erase(dashes, words_.end());
}

Arguments::~Arguments() = default;

CLI::App& Arguments::app() {
  if (!app_) {
    app_ = std::make_unique<CLI::App>(description_, name_);
    app_->get_formatter()->column_width(32);
  }
  return *app_;
}

const Subcommand* Arguments::Choose(std::span<const Subcommand> subcommands) {
  const auto word =
      std::ranges::find_if(words_, [](const std::string& given) { return !given.starts_with('-'); });
  const auto chosen =
      word == words_.end() ? subcommands.end() : std::ranges::find(subcommands, *word, &Subcommand::name);
  if (chosen == subcommands.end()) {
    for (const Subcommand& listed : subcommands) {
      app()
          .add_subcommand(std::string(listed.name), std::string(listed.help))
          ->group(std::string(listed.group));
    }
    return nullptr;
  }
  name_ += " " + *word;
  description_ = chosen->help;
  words_.erase(word);
  return &*chosen;
}

int Arguments::RunOneOf(std::span<const Subcommand> subcommands) {
  if (const Subcommand* chosen = Choose(subcommands)) return chosen->run(*this);
  Parse();
  Fail("a subcommand is required; see {} --help", name_);
}

void Arguments::Flag(const std::string& names, bool& value, const std::string& help) {
  app().add_flag(names, value, help);
}

void Arguments::Flag(const std::string& names, std::vector<std::string>& uses, const std::string& help) {
  app().add_flag_callback(names, [&uses] { uses.emplace_back(); }, help);
}

void Arguments::Option(const std::string& names, std::string& value, const std::string& value_name,
                       const std::string& help) {
  app().add_option(names, value, help)->type_name(value_name);
}

void Arguments::Option(const std::string& names, std::vector<std::string>& values,
                       const std::string& value_name, const std::string& help) {
  app().add_option(names, values, help)->option_text(value_name)->allow_extra_args(false);
}

void Arguments::Required(const std::string& name, std::string& value, const std::string& help) {
  app().add_option(name, value, help)->required()->type_name("");
}

void Arguments::Required(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app().add_option(name, values, help)->required()->type_name("");
}

void Arguments::Optional(const std::string& name, std::string& value, const std::string& help) {
  app().add_option(name, value, help)->type_name("");
}

void Arguments::Optional(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  app().add_option(name, values, help)->type_name("");
}

void Arguments::Examples(const std::vector<std::string>& lines) {
  app().footer("Examples:\n    " + Join(lines, "\n    "));
}

void Arguments::Version(const std::string& text) { app().set_version_flag("--version", text); }

std::string Arguments::Help() const { return app_->help(); }

void Arguments::Parse() {
  try {
    app().parse(std::vector(words_.rbegin(), words_.rend()));
  } catch (const CLI::Success& help) {
    std::exit(app().exit(help));
  } catch (const CLI::ParseError& error) {
    Fail("{}; see {} --help", error.what(), name_);
  }
  // Choose lists subcommands only for the help, so one that is parsed here came too late.
  if (const auto late = app().get_subcommands(); !late.empty())
    Fail("put {0} first: {1} {0} …", late.front()->get_name(), name_);
}

std::vector<std::string> Arguments::ParseWithCommand() {
  app().allow_extras();
  Parse();
  const auto stray = app().remaining();
  if (stray.empty()) return after_dashes_;
  if (!stray.front().starts_with('-')) Fail("put -- before the command: {} … -- {} …", name_, stray.front());
  std::vector<std::string> flags;
  for (const CLI::Option* option : app().get_options()) {
    for (const std::string& flag : option->get_lnames()) flags.push_back("--" + flag);
  }
  const std::string hint = SuggestChoice(stray.front().substr(0, stray.front().find('=')), flags);
  Fail("there is no flag {}; {}", stray.front(),
       hint.ends_with('?') ? hint
                           : fmt::format("see {} --help, and put a program's own flags after --", name_));
}

}  // namespace cordon::cli
