#include "common/base/toml_reader.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_library.h"

namespace cordon {

struct Setting::Node {
  const toml::node* value;
  std::string_view source;
  std::string key;  // Dotted, from the top.
};

namespace {

// An error that already says where it is.
class PlacedError : public Error {
 public:
  using Error::Error;
};

void Visit(const Setting::Node& node, const std::function<void(const Setting&)>& read) {
  try {
    read(Setting(node));
  } catch (const PlacedError&) {
    throw;
  } catch (const Error& error) {
    throw PlacedError(
        fmt::format("{}:{}: {}: {}", node.source, node.value->source().begin.line, node.key, error.what()));
  }
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  for (size_t i = 0; i < row.size(); ++i) row[i] = i;
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// toml++ bounds nested values but not dotted keys, whose tables it walks and frees by recursion.
void RefuseDeepKeys(std::string_view document, std::string_view source) {
  constexpr size_t kMaxDots = 2000;
  for (size_t number = 1; const auto line : Split(document, '\n')) {
    if (std::cmp_greater(std::ranges::count(line, '.'), kMaxDots)) {
      Fail("{}:{}: a line may hold at most {} dots; break it up", source, number, kMaxDots);
    }
    ++number;
  }
}

std::string_view SyntaxAdvice(std::string_view document, const toml::parse_error& error) {
  // toml++ gives no error codes, only these descriptions.
  if (error.description().contains("utf-8")) return "save the file as UTF-8";
  if (error.description().contains("redefine")) return "give each key and table once";
  const auto lines = Split(document, '\n');
  const size_t number = error.source().begin.line;
  const std::string_view line = number > 0 && number <= lines.size() ? Trim(lines[number - 1]) : "";
  if (line.contains('\r')) return "save the file with LF or CRLF line endings";
  if (line.starts_with("```")) return "remove the Markdown fence";
  if (line.contains("\u00a0")) return "replace the non-breaking space with a plain one";
  return "text goes in straight quotes, as in key = \"value\"";
}

}  // namespace

std::string Setting::Text() const {
  const toml::node& value = *node_->value;
  if (const auto* integer = value.as_integer()) return std::to_string(integer->get());
  if (const auto* number = value.as_floating_point()) {
    std::array<char, 400> digits{};  // Without an exponent, which no one types.
    return {digits.data(),
            std::to_chars(digits.begin(), digits.end(), number->get(), std::chars_format::fixed).ptr};
  }
  if (const auto* flag = value.as_boolean()) return flag->get() ? "true" : "false";
  if (const auto* time = value.as_date_time()) return (std::ostringstream() << time->get()).str();
  const auto* text = value.as_string();
  if (!text) Fail("expected one value, such as \"text\" or a number");
  if (text->get().contains('\0')) Fail("a value cannot hold a NUL character");
  return text->get();
}

std::vector<std::string> Setting::Texts() const {
  std::vector<std::string> texts;
  ForEachItem([&](const Setting& item) { texts.push_back(item.Text()); });
  return texts;
}

bool Setting::Flag() const {
  const auto* flag = node_->value->as_boolean();
  if (!flag) Fail("expected true or false, without quotes");
  return flag->get();
}

std::string Setting::Place() const {
  return fmt::format("{}:{}", node_->source, node_->value->source().begin.line);
}

std::string Setting::Json() const {
  std::ostringstream text;
  text << toml::json_formatter(*node_->value);
  return text.str();
}

bool Setting::IsTable() const { return node_->value->is_table(); }

void Setting::ForEachItem(const std::function<void(const Setting&)>& read) const {
  if (const auto* items = node_->value->as_array()) {
    for (const toml::node& item : *items) Visit({&item, node_->source, node_->key}, read);
  } else {
    read(*this);
  }
}

void Setting::ForEachEntry(const std::function<void(const std::string&, const Setting&)>& read) const {
  const auto* table = node_->value->as_table();
  if (!table) Fail("expected a table, such as [{}] or {{ key = \"value\" }}", node_->key);
  std::vector<std::pair<std::string, const toml::node*>> entries;
  for (const auto& [key, value] : *table) entries.emplace_back(key.str(), &value);
  std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.second->source().begin.line; });
  for (const auto& [key, value] : entries) {
    Visit({value, node_->source, node_->key.empty() ? key : fmt::format("{}.{}", node_->key, key)},
          [&](const Setting& setting) { read(key, setting); });
  }
}

void Setting::Read(const std::vector<Key>& keys) const {
  ForEachEntry([&](const std::string& name, const Setting& value) {
    const auto key = std::ranges::find(keys, name, &Key::name);
    if (key == keys.end()) {
      std::vector<std::string> names(keys.size());
      std::ranges::transform(keys, names.begin(), &Key::name);
      const std::string hint = SuggestChoice(name, names);
      const bool may_be_misplaced = !node_->key.empty() && !hint.ends_with('?');
      Fail("unknown key{}; {}",
           may_be_misplaced ? " in this table (keys of no table go at the top of the file)" : "", hint);
    }
    key->read(value);
  });
}

void ReadToml(std::string_view document, std::string_view source, const std::vector<Key>& keys) {
  ReadToml(document, source, [&](const Setting& top) { top.Read(keys); });
}

void ReadToml(std::string_view document, std::string_view source,
              const std::function<void(const Setting&)>& read) {
  RefuseDeepKeys(document, source);
  try {
    const toml::table top = toml::parse(document);
    const Setting::Node node{&top, source, ""};
    read(Setting(node));
  } catch (const toml::parse_error& error) {
    Fail("{}:{}: not TOML ({}); {}", source, error.source().begin.line, error.description(),
         SyntaxAdvice(document, error));
  }
}

Key TextKey(std::string_view name, std::string& text) {
  return {name, [&text](const Setting& value) { text = value.Text(); }};
}

Key ListKey(std::string_view name, std::vector<std::string>& texts) {
  return {name, [&texts](const Setting& value) { texts = value.Texts(); }};
}

Key CountKey(std::string_view name, std::optional<uint64_t>& count) {
  return {name, [&count](const Setting& value) { count = ParseCount(value.Text()); }};
}

Key FlagKey(std::string_view name, bool& flag) {
  return {name, [&flag](const Setting& value) { flag = value.Flag(); }};
}

Key VersionKey(uint64_t newest) {
  return {"version", [newest](const Setting& version) {
            const uint64_t number = ParseCount(version.Text());
            if (number == 0 || number > newest) Fail("this Cordon reads version {}; upgrade it", newest);
          }};
}

std::string SuggestChoice(std::string_view word, const std::vector<std::string>& choices) {
  const std::string lower = Lowercase(word.substr(0, 64));
  const auto distance = [&](const std::string& choice) { return EditDistance(lower, choice); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest != choices.end() && distance(*nearest) <= 2) return fmt::format("did you mean {}?", *nearest);
  return fmt::format("the choices are {}", Join(choices, ", "));
}

}  // namespace cordon
