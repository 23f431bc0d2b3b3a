#include "client/image/devcontainer.h"

#include <algorithm>
#include <array>

#include <boost/json/parser.hpp>
#include <boost/json/value_to.hpp>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

using Variables = std::map<std::string, std::string>;

constexpr size_t kLargestDevContainer = kMiB;
constexpr auto kVariableTables = std::to_array({"containerEnv", "remoteEnv"});
constexpr auto kCreationSteps =
    std::to_array({"onCreateCommand", "updateContentCommand", "postCreateCommand"});
constexpr const char* kStartStep = "postStartCommand";
// These are obeyed, or mean nothing outside an editor.
constexpr std::string_view kQuietKeys =
    "$schema name image containerEnv remoteEnv onCreateCommand updateContentCommand postCreateCommand "
    "postStartCommand customizations waitFor portsAttributes otherPortsAttributes shutdownAction";

json::value ReadJsonWithComments(const fs::path& file) {
  json::parse_options options;
  options.allow_comments = options.allow_trailing_commas = true;
  const std::string text = std::string(WithoutByteOrderMark(ReadFile(file, kLargestDevContainer))) + "\n";
  json::parser parser({}, options);
  json::error_code error;
  const std::string_view read = std::string_view(text).substr(0, parser.write(text, error));
  if (error) {
    Fail("{}, line {}: this is not JSON in UTF-8: {}", file.native(), std::ranges::count(read, '\n') + 1,
         error.message());
  }
  json::value value = parser.release();
  if (!value.is_object()) Fail("{} is not a JSON object", file.native());
  return value;
}

// Of what stands in ${}. Unset for a name that is not the format's, which a shell may know.
std::optional<std::string> Substitution(std::string_view reference, const fs::path& workspace,
                                        const Variables& variables) {
  if (reference == "containerWorkspaceFolder" || reference == "localWorkspaceFolder") return workspace;
  if (reference == "containerWorkspaceFolderBasename" || reference == "localWorkspaceFolderBasename")
    return workspace.filename();
  const auto parts = Split(reference, ':');
  if (parts.size() < 2 || (parts[0] != "containerEnv" && parts[0] != "localEnv")) return std::nullopt;
  // Never the host's own variable, which may be a secret.
  if (const auto found = variables.find(std::string(parts[1])); found != variables.end())
    return found->second;
  return parts.size() > 2 ? std::string(parts[2].begin(), reference.end()) : "";
}

std::string Substituted(std::string_view rest, const fs::path& workspace, const Variables& variables) {
  std::string text;
  for (size_t start = 0; (start = rest.find("${")) != std::string_view::npos;) {
    const size_t end = rest.find('}', start);
    if (end == std::string_view::npos) break;
    const auto value = Substitution(rest.substr(start + 2, end - start - 2), workspace, variables);
    text.append(rest.substr(0, start)).append(value ? *value : rest.substr(start, end + 1 - start));
    if (text.size() > kLargestDevContainer) Fail("a value in devcontainer.json grows too long");
    rest.remove_prefix(end + 1);
  }
  return text.append(rest);
}

// A step is a line for a shell, a command's words, or a table of those.
std::vector<std::vector<std::string>> CommandsOf(const json::value& step, std::string_view name) {
  if (step.is_string()) return {{"/bin/sh", "-c", std::string(TextOf(step))}};
  std::vector<std::vector<std::string>> commands;
  if (step.is_object()) {
    for (const auto& entry : step.get_object())
      std::ranges::move(CommandsOf(entry.value(), name), std::back_inserter(commands));
  } else if (step.is_array() && std::ranges::all_of(step.get_array(), &json::value::is_string)) {
    if (!step.get_array().empty()) commands.push_back(json::value_to<std::vector<std::string>>(step));
  } else if (!step.is_null()) {
    Fail("{} in devcontainer.json must be a string, a list of strings, or an object of those", name);
  }
  return commands;
}

}  // namespace

DevContainer::DevContainer(const Environment& environment, const fs::path& file)
    : settings_(ReadJsonWithComments(file)), image_(Trim(TextOf(Field(settings_, "image")))) {
  if (image_.empty()) {
    Fail(
        "{} needs \"image\": \"NAME\", as Cordon builds none; for a Dockerfile, build it and give that to "
        "--image",
        file.native());
  }
  if (!IsMadeOf(image_, "._-/:@") || !IsMadeOf(image_.substr(0, 1), ""))
    Fail("the \"image\" of {} must be a registry's reference, such as debian:12", file.native());

  for (const char* step : kCreationSteps) CommandsOf(Field(settings_, step), step);
  CommandsOf(Field(settings_, kStartStep), kStartStep);
  for (const char* table : kVariableTables) {
    const json::value& entries = Field(settings_, table);
    const auto is_variable = [](const json::key_value_pair& entry) {
      return !entry.key().empty() && IsMadeOf(entry.key(), "_.-") &&
             (entry.value().is_string() || entry.value().is_null());
    };
    if (!entries.is_null() &&
        !(entries.is_object() && std::ranges::all_of(entries.get_object(), is_variable)))
      Fail("{} in {} must be an object of variables' names and strings", table, file.native());
  }

  std::vector<std::string> left_out;
  for (const auto& entry : settings_.get_object()) {
    if (std::ranges::count(Split(kQuietKeys, ' '), std::string_view(entry.key())) == 0)
      left_out.emplace_back(entry.key());
  }
  if (!left_out.empty())
    environment.Notify(fmt::format("leaving out {} of {}", FirstFew(left_out, 8), file.filename().native()));
}

void DevContainer::AddVariables(const fs::path& workspace, Variables& variables) const {
  for (const char* table : kVariableTables) {
    const json::object* entries = Field(settings_, table).if_object();
    if (!entries) continue;
    const Variables before = variables;
    size_t total = 0;
    for (const auto& [name, value] : *entries) {
      variables[name] = Substituted(TextOf(value), workspace, before);
      total += variables[name].size();
      if (total > kLargestDevContainer) Fail("the variables of devcontainer.json grow too long");
      if (value.is_null()) variables.erase(name);
    }
  }
}

std::vector<std::string> DevContainer::AfterSetUp(std::vector<std::string> command, const fs::path& workspace,
                                                  const Variables& variables) const {
  const auto script_for = [&](const char* step) {
    std::string script;
    for (std::vector<std::string> words : CommandsOf(Field(settings_, step), step)) {
      for (std::string& word : words) word = Substituted(word, workspace, variables);
      script += fmt::format("step {} {}\n", step, ShellWords(words));
      if (script.size() > kLargestDevContainer) Fail("the commands of devcontainer.json grow too long");
    }
    return script;
  };
  std::string creation;
  for (const char* step : kCreationSteps) creation += script_for(step);
  const std::string start = script_for(kStartStep);
  if (creation.empty() && start.empty()) return command;

  // The command's own input and output stay its own. A home that is kept remembers that the creation is done.
  constexpr std::string_view kScript = R"sh(step() {{
  (cd {0} && shift && exec "$@") </dev/null >&2 && return
  echo "cordon: $1 of devcontainer.json ended with status $?" >&2
  exit 125
}}
if [ ! -e {1}/.devcontainer-created ]; then
{2}: >{1}/.devcontainer-created
fi
{3}exec "$@")sh";
  command.insert(command.begin(),
                 {"/bin/sh", "-c",
                  fmt::format(kScript, ShellWords({workspace}), guest::kHome, creation, start), "cordon"});
  return command;
}

}  // namespace cordon::client
