#include "client/policy/file.h"

#include <algorithm>
#include <ranges>

#include "client/policy/keys.h"
#include "client/policy/lookup.h"
#include "client/policy/tiers.h"
#include "client/policy/values.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"

namespace cordon::client {
namespace {

class PolicyReader {
 public:
  PolicyReader(const Environment& environment, fs::path folder, Policy preset)
      : environment_(&environment), folder_(std::move(folder)), policy_(std::move(preset)) {}

  Policy Read(const Setting& document) && {
    std::set<std::string_view> given;
    std::vector<Key> keys = Bind(std::get<0>(PolicySections()).keys, policy_, given);
    keys.insert(keys.begin(), VersionKey(1));
    ForEachSection([&](const auto& section) {
      if (section.info.shape == Shape::kTop) return;
      keys.push_back(
          {section.info.name, [this, &section](const Setting& value) { ReadSection(section, value); }});
    });
    earlier_llm_ = std::exchange(policy_.llm, {});
    const std::vector<GitPolicy> earlier_git = std::exchange(policy_.git, {});
    document.Read(keys);
    policy_.llm.merge(earlier_llm_);
    for (const GitPolicy& git : earlier_git | std::views::reverse) {
      const auto is_same = [&](const GitPolicy& own) {
        return RepositoryName(own.url) == RepositoryName(git.url);
      };
      if (std::ranges::none_of(policy_.git, is_same)) policy_.git.insert(policy_.git.begin(), git);
    }
    return std::move(policy_);
  }

 private:
  // Makes the keys store into `target`, and note their names in `given`.
  template <class T>
  std::vector<Key> Bind(std::span<const KeyOf<T>> keys, T& target, std::set<std::string_view>& given) const {
    std::vector<Key> bound;
    bound.reserve(keys.size());
    for (const KeyOf<T>& key : keys) {
      bound.push_back({key.info.name, [this, &key, &target, &given](const Setting& value) {
                         key.set(target, InputOf(key.info, value));
                         given.insert(key.info.name);
                       }});
    }
    return bound;
  }

  Input InputOf(const KeyInfo& key, const Setting& value) const {
    Input input{environment_, folder_};
    switch (key.type) {
      case ValueType::kText:
      case ValueType::kScalar:
        input.texts = {value.Text()};
        break;
      case ValueType::kBool:
        input.flag = value.Flag();
        break;
      case ValueType::kList:
      case ValueType::kNonEmptyList:
      case ValueType::kPorts:
        input.texts = value.Texts();
        // `ports` has a default, and `publish` has none.
        if (input.texts.empty() && (key.type == ValueType::kNonEmptyList || !key.default_text.empty()))
          Fail("an empty list could mean none or any; name some, or leave the key out");
        break;
      case ValueType::kSecretOrFalse:
        input.flag = value.IsTable() || value.Texts() != std::vector<std::string>{"false"};
        [[fallthrough]];
      case ValueType::kSecret:
        if (input.flag) input.secret = ReadSecret(value);
        break;
    }
    return input;
  }

  SecretSource ReadSecret(const Setting& table) const {
    constexpr std::string_view kForms = R"({ env = "NAME" }, { file = "PATH" } or { command = ["…"] })";
    if (!table.IsTable()) Fail("a policy does not hold the secret itself; write {}", kForms);
    SecretSource secret;
    std::set<std::string_view> given;
    table.Read(Bind(SecretKeys(), secret, given));
    if (given.size() != 1 || !secret) Fail("a secret is one of {}", kForms);
    return secret;
  }

  template <class T>
  void ReadEntry(const Section<T>& section, const Setting& table, std::string name) {
    T entry;
    if constexpr (std::same_as<T, LlmPolicy>) {
      if (earlier_llm_.contains(name)) entry = earlier_llm_.at(name);
    }
    EntrySource source{std::move(name), table.Place()};
    const std::vector<Key> keys = Bind(section.keys, entry, source.keys);
    if (section.info.shape == Shape::kRules && !table.IsTable()) {
      keys.front().read(table);
    } else {
      table.Read(keys);
    }
    for (const KeyOf<T>& key : section.keys) {
      if (key.info.required && !source.keys.contains(key.info.name))
        Fail("each [[{}]] needs `{}`", section.info.name, key.info.name);
    }
    section.add(policy_, std::move(entry), source);
  }

  template <class T>
  void ReadSection(const Section<T>& section, const Setting& value) {
    if (section.info.shape == Shape::kTable) {
      std::set<std::string_view> given;
      value.Read(Bind(section.keys, *section.edit(policy_).front(), given));
    } else if (section.info.shape == Shape::kVariables) {
      value.ForEachEntry(
          [&](const std::string& name, const Setting& text) { SetVariable(policy_, name, text.Text()); });
    } else if (section.info.shape == Shape::kPerProvider) {
      value.ForEachEntry(
          [&](const std::string& name, const Setting& table) { ReadEntry(section, table, Lowercase(name)); });
    } else {
      value.ForEachItem([&](const Setting& table) { ReadEntry(section, table, ""); });
    }
  }

  const Environment* environment_;
  fs::path folder_;
  Policy policy_;
  std::map<std::string, LlmPolicy> earlier_llm_;
};

}  // namespace

void PolicyOutline::Add(const Environment& environment, std::string_view document, const fs::path& file) {
  const auto read_workspace = [&](const std::string& key, const Setting& path) {
    if (key == "path")
      workspace = environment.HostPath(path.Text(), environment.Absolute(file).parent_path());
  };
  ReadToml(document, file.native(), [&](const Setting& top) {
    top.ForEachEntry([&](const std::string& key, const Setting& value) {
      if (key == "tier") tier = TierPreset(value.Text()).tier;
      if (key == "agent") agent = value.Text();
      if (key == "workspace") value.ForEachEntry(read_workspace);
    });
  });
}

void AddPolicyFile(const Environment& environment, std::string_view document, const fs::path& file,
                   Policy& policy) {
  const std::string tier = policy.tier;
  ReadToml(document, file.native(), [&](const Setting& top) {
    policy = PolicyReader(environment, environment.Absolute(file).parent_path(), std::move(policy)).Read(top);
  });
  policy.tier = tier;
}

Policy ParsePolicy(const Environment& environment, std::string_view document, const fs::path& file) {
  PolicyOutline outline;
  outline.Add(environment, document, file);
  Policy policy = outline.tier.empty() ? Policy() : TierPreset(outline.tier);
  AddPolicyFile(environment, document, file, policy);
  return policy;
}

}  // namespace cordon::client
