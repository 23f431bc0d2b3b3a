#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace cordon::client {

// Patterns for the ends of paths, such as `.claude/settings*.json`, in any letter case. Only the last name
// may have a wildcard. It is quick enough for every file of a workspace.
class NamePatterns {
 public:
  explicit NamePatterns(const std::vector<std::string_view>& patterns);

  // The index of the first that matches. One without a wildcard comes before those with one.
  std::optional<size_t> Find(std::string_view folder, std::string_view name) const;
  // How many of the path's folders the pattern names.
  size_t DepthOf(size_t index) const;
  // Whether a pattern has a folder of this name.
  bool HasFolder(std::string_view name) const;

 private:
  struct Pattern {
    std::string folder;  // Empty, or with a leading slash.
    std::string prefix;
    std::string suffix;
  };

  std::vector<Pattern> patterns_;
  std::unordered_multimap<std::string, size_t> exact_;
  std::vector<size_t> wild_;
};

}  // namespace cordon::client
