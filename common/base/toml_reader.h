#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/units.h"

namespace cordon {

inline constexpr size_t kMaxTomlSize = kMiB;

class Setting;

// A key that a table may hold, and what to do with its value.
struct Key {
  std::string_view name;
  std::function<void(const Setting&)> read;
};

// One value in a TOML document. Whatever its reader throws is reported with the file, the line and the key.
class Setting {
 public:
  struct Node;
  explicit Setting(const Node& node) : node_(&node) {}

  // A number is given as it would be typed, so that a key and its flag share one parser.
  std::string Text() const;
  // One value counts as a list of one.
  std::vector<std::string> Texts() const;
  bool Flag() const;
  bool IsTable() const;
  std::string Json() const;
  // "FILE:LINE".
  std::string Place() const;

  void ForEachItem(const std::function<void(const Setting&)>& read) const;
  void ForEachEntry(const std::function<void(const std::string& key, const Setting&)>& read) const;
  // Reads a table, in the order of the file. A key that is not listed is an error.
  void Read(const std::vector<Key>& keys) const;

 private:
  const Node* node_;
};

void ReadToml(std::string_view document, std::string_view source, const std::vector<Key>& keys);

// For a document that is not ours, whose keys we do not all know.
void ReadToml(std::string_view document, std::string_view source,
              const std::function<void(const Setting&)>& read);

// Keys that only store their value.
Key TextKey(std::string_view name, std::string& text);
Key ListKey(std::string_view name, std::vector<std::string>& texts);
Key CountKey(std::string_view name, std::optional<uint64_t>& count);
Key FlagKey(std::string_view name, bool& flag);
// The optional `version` of a stored format.
Key VersionKey(uint64_t newest);

// "did you mean X?" if one of `choices` is close to `word`, and otherwise a list of them.
std::string SuggestChoice(std::string_view word, const std::vector<std::string>& choices);

}  // namespace cordon
