// The one table of policy keys. The file reader, the flags, the TOML writer and the JSON Schema all come from
// it, and docs/reference.md comes from the schema. It is constant data, so it costs nothing at start-up.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "client/host/environment.h"
#include "common/base/json.h"
#include "common/policy/policy.h"

namespace cordon::client {

enum class ValueType : uint8_t {
  kText,
  kScalar,  // Text or a number, such as a size, a duration or a count.
  kBool,
  kList,          // One text counts as a list of one.
  kNonEmptyList,  // For a key where an empty list could mean either none or any.
  kPorts,
  kSecret,
  kSecretOrFalse,
};

// A value from a file or from a flag.
struct Input {
  const Environment* environment;
  fs::path folder;                 // Where relative paths start. Empty: the current folder.
  std::vector<std::string> texts;  // One, unless the key takes a list.
  bool flag = true;                // For kBool, and false for `secret = false`.
  SecretSource secret;

  const std::string& Text() const { return texts.at(0); }
  std::string Path() const { return environment->HostPath(Text(), folder); }
};

struct KeyInfo {
  std::string_view name;
  ValueType type = ValueType::kText;
  std::string_view help;
  std::string_view default_text;  // For people.
  std::string_view flag;          // Such as "memory SIZE", or "in-place". Empty if there is none.
  bool required = false;
  std::vector<std::string> (*choices)() = nullptr;
};

// A key of a table that is read into a T.
template <class T>
struct KeyOf {
  KeyInfo info;
  void (*set)(T&, const Input&);
  json::value (*get)(const T&);  // The writer leaves out null, and an empty text or list.
};

// A flag that adds a whole entry to a section, such as --mount SRC:DST.
struct EntryFlag {
  std::string_view flag;
  std::string_view help;
  void (*apply)(Policy&, const Input&);
};

enum class Shape : uint8_t {
  kTop,          // The keys outside any table.
  kTable,        // [name]
  kArray,        // [[name]]
  kRules,        // [[name]], where a bare text stands for the first key.
  kPerProvider,  // [name.PROVIDER]
  kVariables,    // [name], with any keys.
};

struct SectionInfo {
  std::string_view name;
  Shape shape;
  std::string_view help;
  std::span<const EntryFlag> flags;
  std::string_view no_entries;  // The error for a key's flag when there is no entry to apply it to.
};

// Where an entry was read from.
struct EntrySource {
  std::string name;   // The provider, for kPerProvider.
  std::string place;  // "FILE:LINE".
  std::set<std::string_view> keys;
};

template <class T>
struct Entry {
  T value;
  std::string label;  // The provider for kPerProvider, and otherwise a comment for the header.
};

template <class T>
struct Section {
  SectionInfo info;
  std::span<const KeyOf<T>> keys;
  // The entries as the writer shows them.
  std::vector<Entry<T>> (*list)(const Policy&);
  // The entries that the keys' flags change. For kTop and kTable, this is the one that a file changes too.
  std::vector<T*> (*edit)(Policy&) = nullptr;
  // For the other shapes: checks an entry that has been read, and adds it to the policy.
  void (*add)(Policy&, T, const EntrySource&) = nullptr;
};

// One [[alarm]], which stands for a rule for each pattern.
struct AlarmTable {
  std::vector<AlarmRule> rules;
  bool kills = false;
};

// In the order in which flags are applied and tables are written.
using Sections =
    std::tuple<Section<Policy>, Section<Workspace>, Section<Limits>, Section<Mount>, Section<Policy>,
               Section<LlmPolicy>, Section<GitPolicy>, Section<AllowRule>, Section<DenyRule>,
               Section<DirectRule>, Section<AuthorizePolicy>, Section<AlarmTable>, Section<OutputPolicy>>;
const Sections& PolicySections();

void ForEachSection(const auto& visit) {
  std::apply([&](const auto&... section) { (visit(section), ...); }, PolicySections());
}

// The keys of a `secret`, which has exactly one of them.
std::span<const KeyOf<SecretSource>> SecretKeys();

}  // namespace cordon::client
