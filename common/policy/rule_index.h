#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/policy/policy.h"
#include "common/policy/rules.h"

namespace cordon {

// Finds the allow rules for a destination without looking at the others. Rules are known by their positions.
class RuleIndex {
 public:
  // `pattern` is a name, *.suffix, * or an address.
  void Add(size_t position, const std::string& pattern, const std::vector<uint16_t>& ports);

  // In ascending order. Without a port, the rules for any port are found.
  std::vector<size_t> Find(const Destination& destination) const;
  // The lists of positions that Find merges, for a caller that can stop early. Each is in ascending order.
  std::vector<const std::vector<size_t>*> Candidates(const Destination& destination) const;

 private:
  struct Entry {
    std::vector<size_t> all;
    std::map<uint16_t, std::vector<size_t>> by_port;
  };

  std::map<std::string, Entry> by_pattern_;
};

// A policy's deny rules, which must outlive it.
class DenyList {
 public:
  explicit DenyList(const std::vector<DenyRule>& rules);

  // The first rule that denies the destination, or null. Only a rule for every port denies a lookup.
  const DenyRule* Find(const Destination& destination) const;

 private:
  const std::vector<DenyRule>* rules_;
  // By pattern or range, and port. Port 0 stands for a rule that lists none.
  std::map<std::pair<std::string, uint16_t>, size_t> first_;
  std::set<unsigned> prefix_lengths_;
};

}  // namespace cordon
