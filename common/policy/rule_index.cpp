#include "common/policy/rule_index.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/net/address.h"

namespace cordon {
namespace {

// Every pattern for which MatchesHost(pattern, host) holds.
std::vector<std::string> PatternsFor(const std::string& host) {
  std::vector<std::string> patterns = {host};
  if (host.empty() || IsInternal(host)) return patterns;
  patterns.emplace_back("*");
  if (Address::Parse(host)) return patterns;
  for (size_t dot = host.find('.'); dot != std::string::npos; dot = host.find('.', dot + 1))
    patterns.push_back("*" + host.substr(dot));
  return patterns;
}

// The same text for every address in one range.
std::string RangeKey(Address address, unsigned prefix) {
  for (unsigned bit = prefix; bit < 128; ++bit)
    address.bytes.at(bit / 8) &= static_cast<uint8_t>(~(0x80U >> (bit % 8)));
  return fmt::format("{}/{}", address.ToString(), prefix);
}

}  // namespace

void RuleIndex::Add(size_t position, const std::string& pattern, const std::vector<uint16_t>& ports) {
  Entry& entry = by_pattern_[pattern];
  entry.all.push_back(position);
  for (const uint16_t port : ports) entry.by_port[port].push_back(position);
}

std::vector<const std::vector<size_t>*> RuleIndex::Candidates(const Destination& destination) const {
  std::vector<const std::vector<size_t>*> lists;
  for (const std::string& pattern : PatternsFor(destination.host)) {
    const auto found = by_pattern_.find(pattern);
    if (found == by_pattern_.end()) continue;
    const Entry& entry = found->second;
    if (!destination.port) {
      lists.push_back(&entry.all);
    } else if (const auto list = entry.by_port.find(*destination.port); list != entry.by_port.end()) {
      lists.push_back(&list->second);
    }
  }
  return lists;
}

std::vector<size_t> RuleIndex::Find(const Destination& destination) const {
  std::vector<size_t> positions;
  for (const auto* list : Candidates(destination))
    positions.insert(positions.end(), list->begin(), list->end());
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

DenyList::DenyList(const std::vector<DenyRule>& rules) : rules_(&rules) {
  for (size_t position = 0; position < rules.size(); ++position) {
    const DenyRule& rule = rules[position];
    const auto range = AddressRange::Parse(rule.host);
    if (range) prefix_lengths_.insert(range->prefix);
    const std::string key = range ? RangeKey(range->first, range->prefix) : rule.host;
    if (rule.ports.empty()) first_.try_emplace({key, 0}, position);
    for (const uint16_t port : rule.ports) first_.try_emplace({key, port}, position);
  }
}

const DenyRule* DenyList::Find(const Destination& destination) const {
  if (first_.empty()) return nullptr;
  std::vector<std::string> keys = PatternsFor(destination.host);
  keys.emplace_back("*");  // In a denial, * matches the internal names too.
  if (const auto address = Address::Parse(destination.host)) {
    const Address unwrapped = address->Unwrapped();
    for (const unsigned prefix : prefix_lengths_)
      keys.insert(keys.end(), {RangeKey(*address, prefix), RangeKey(unwrapped, prefix)});
  }
  size_t first = rules_->size();
  for (const std::string& key : keys) {
    for (const uint16_t port : {uint16_t{0}, destination.port.value_or(0)}) {
      if (const auto found = first_.find({key, port}); found != first_.end())
        first = std::min(first, found->second);
    }
  }
  return first < rules_->size() ? &(*rules_)[first] : nullptr;
}

}  // namespace cordon
