#include "common/llm/allowlist.h"

#include <map>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::llm {
namespace {

constexpr std::string_view kAllowlists =
#include "allowlists.txt.inc"
    ;

void AddEntry(Allowlist::Entries& entries, std::string_view word) {
  const bool is_opaque = word.starts_with('~');
  word.remove_prefix(is_opaque ? 1 : 0);
  const std::string_view name = word.substr(0, word.find('='));
  entries.try_emplace(name, word.substr(std::min(word.size(), name.size() + 1)), is_opaque);
}

void AddWord(Allowlist& list, std::string_view kind, std::string_view word) {
  if (kind == "fields:" || kind == "anywhere:") AddEntry(list.fields, word);
  if (kind == "nested:" || kind == "anywhere:") AddEntry(list.nested, word);
  if (kind == "headers:") list.headers.push_back(word);
  if (kind == "guarded:") list.guarded_headers.push_back(word);
  if (kind == "dropped:") list.dropped_headers.push_back(word);
  if (kind == "query:") list.query.push_back(word);
}

void AddSection(Allowlist& list, std::string_view section) {
  const size_t start = kAllowlists.find(fmt::format("\n[{}]\n", section));
  if (start == std::string_view::npos) return;
  const std::string_view text = kAllowlists.substr(start, kAllowlists.find("\n[", start + 1) - start);
  std::string_view kind;
  for (const std::string_view line : Split(text, '\n')) {
    for (const std::string_view word : Split(line.substr(0, line.find_first_of("#[")), ' ')) {
      if (word.ends_with(':')) kind = word;
      if (word.empty() || word.ends_with(':')) continue;
      if (kind == "like:") AddSection(list, word);
      AddWord(list, kind, word);
    }
  }
}

}  // namespace

const Allowlist& AllowlistOf(std::string_view section) {
  thread_local std::map<std::string, Allowlist, std::less<>> lists;
  if (const auto known = lists.find(section); known != lists.end()) return known->second;
  Allowlist& list = lists[std::string(section)];
  AddSection(list, section);
  return list;
}

}  // namespace cordon::llm
