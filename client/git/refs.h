#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/git/git.h"
#include "common/base/describe.h"

namespace cordon::client {

struct RefMove {
  std::string name;
  std::string from;  // Empty for a new one.
  std::string to;
};
CORDON_FIELDS(RefMove, name, from, to)

struct Stash {
  std::string id;
  std::string message;
};
CORDON_FIELDS(Stash, id, message)

using Refs = std::map<std::string, std::string>;

// For refs and entries. Empty if there is none.
inline std::string ValueOf(const std::map<std::string, std::string>& values, const std::string& key) {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

// From `for-each-ref` with this format, without symbolic refs and branches that are no commits.
inline constexpr const char* kRefFormat = "--format=%(refname) %(objectname) %(objecttype) %(symref)";
Refs ParseRefs(std::string_view listing);
// Oldest first.
std::vector<Stash> ListStashes(const Git& git);

struct Head {
  std::string branch;  // A whole ref. Empty if it is detached.
  std::string commit;  // Empty on a branch that has none yet.

  static Head Of(const Git& git);
  // As a HEAD file has it.
  std::string Target() const { return branch.empty() ? commit : branch; }
  bool operator==(const Head&) const = default;
};

}  // namespace cordon::client
