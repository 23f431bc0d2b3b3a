#include "client/workspace/name_patterns.h"

#include <algorithm>

#include "client/workspace/folder.h"
#include "common/base/text.h"

namespace cordon::client {

NamePatterns::NamePatterns(const std::vector<std::string_view>& patterns) {
  for (const std::string_view given : patterns) {
    const std::string pattern = Lowercase(given);
    const std::string name = LastName(pattern);
    const size_t star = name.find('*');
    if (star == std::string::npos) {
      exact_.emplace(name, patterns_.size());
    } else {
      wild_.push_back(patterns_.size());
    }
    patterns_.push_back(
        {pattern.contains('/') ? "/" + ParentOf(pattern) : "", name.substr(0, star), name.substr(star + 1)});
  }
}

std::optional<size_t> NamePatterns::Find(std::string_view folder, std::string_view name) const {
  const std::string lower = Lowercase(name);
  const auto is_in_folder = [&](size_t index) {
    const std::string& wanted = patterns_[index].folder;
    return folder.size() >= wanted.size() &&
           EqualsIgnoringCase(folder.substr(folder.size() - wanted.size()), wanted);
  };
  for (auto [match, end] = exact_.equal_range(lower); match != end; ++match) {
    if (is_in_folder(match->second)) return match->second;
  }
  const auto match = std::ranges::find_if(wild_, [&](size_t index) {
    const Pattern& pattern = patterns_[index];
    return lower.starts_with(pattern.prefix) && lower.ends_with(pattern.suffix) && is_in_folder(index);
  });
  return match == wild_.end() ? std::nullopt : std::optional(*match);
}

size_t NamePatterns::DepthOf(size_t index) const {
  return std::ranges::count(patterns_.at(index).folder, '/');
}

bool NamePatterns::HasFolder(std::string_view name) const {
  const std::string part = "/" + Lowercase(name) + "/";
  return std::ranges::any_of(patterns_,
                             [&](const Pattern& pattern) { return (pattern.folder + "/").contains(part); });
}

}  // namespace cordon::client
