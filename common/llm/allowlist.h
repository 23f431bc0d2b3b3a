#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

namespace cordon::llm {

// What a request may hold without a feature. allowlists.txt has the data, and describes it.
struct Allowlist {
  struct Entry {
    std::string_view feature;  // The one that it needs, if any.
    bool is_opaque = false;
  };
  using Entries = std::unordered_map<std::string_view, Entry>;

  Entries fields;
  Entries nested;
  std::vector<std::string_view> headers;
  std::vector<std::string_view> guarded_headers;
  std::vector<std::string_view> dropped_headers;
  std::vector<std::string_view> query;
};

// Empty if there is no such section.
const Allowlist& AllowlistOf(std::string_view section);

}  // namespace cordon::llm
