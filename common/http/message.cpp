#include "common/http/message.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/base/text.h"

namespace cordon {
namespace {

auto Named(std::string_view name) {
  return [name](const Header& field) { return EqualsIgnoringCase(field.name, name); };
}

bool IsListed(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view listed) {
    return EqualsIgnoringCase(listed.ends_with('-') ? name.substr(0, listed.size()) : name, listed);
  });
}

}  // namespace

Headers::Headers(std::initializer_list<Header> fields) {
  for (const auto& [name, value] : fields) Add(name, value);
}

std::string_view Headers::Get(std::string_view name) const {
  const auto field = std::ranges::find_if(fields_, Named(name));
  return field == fields_.end() ? std::string_view() : field->value;
}

size_t Headers::Count(std::string_view name) const { return std::ranges::count_if(fields_, Named(name)); }

bool Headers::Lists(std::string_view name, std::string_view token) const {
  const auto is_token = [&](std::string_view item) { return EqualsIgnoringCase(Trim(item), token); };
  return std::ranges::any_of(fields_, [&](const Header& field) {
    return Named(name)(field) && std::ranges::any_of(Split(field.value, ','), is_token);
  });
}

void Headers::Add(std::string_view name, std::string_view value) {
  const auto ends_line = [](char c) { return c == '\r' || c == '\n' || c == '\0'; };
  if (std::ranges::any_of(name, ends_line) || name.contains(':') || std::ranges::any_of(value, ends_line)) {
    throw HttpError(RefusalCode::kMalformedRequest, "a header holds a line break");
  }
  fields_.push_back({std::string(name), std::string(value)});
}

void Headers::Set(std::string_view name, std::string_view value) {
  Erase(name);
  Add(name, value);
}

void Headers::Erase(std::string_view name) { std::erase_if(fields_, Named(name)); }

void Headers::AskForWebSocket() {
  Set("Connection", "Upgrade");
  Set("Upgrade", "websocket");
}

Headers Headers::Only(const std::vector<std::string_view>& names) const {
  Headers kept;
  std::ranges::copy_if(fields_, std::back_inserter(kept.fields_),
                       [&](const Header& field) { return IsListed(field.name, names); });
  return kept;
}

Headers Headers::EndToEnd() const {
  static constexpr auto kHopByHop =
      std::to_array<std::string_view>({"alt-svc", "connection", "content-length", "expect", "keep-alive",
                                       "proxy-", "te", "trailer", "transfer-encoding", "upgrade"});
  Headers kept;
  std::ranges::copy_if(fields_, std::back_inserter(kept.fields_),
                       [](const Header& field) { return !IsListed(field.name, kHopByHop); });
  return kept;
}

std::string_view Request::Query() const {
  return std::string_view(target).substr(std::min(Path().size() + 1, target.size()));
}

std::map<std::string, std::string> ParseQuery(std::string_view query) {
  const auto decoded = [](std::string_view text) {
    return PercentDecoded(Replaced(std::string(text), "+", " "));
  };
  std::map<std::string, std::string> parameters;
  for (const std::string_view pair : Split(query.substr(query.starts_with('?') ? 1 : 0), '&')) {
    if (pair.empty()) continue;
    const size_t equals = std::min(pair.find('='), pair.size());
    const std::string value = decoded(pair.substr(std::min(equals + 1, pair.size())));
    const auto [entry, is_new] = parameters.try_emplace(decoded(pair.substr(0, equals)), value);
    if (!is_new) entry->second += "," + value;
  }
  return parameters;
}

Reply Reply::Text(int status, std::string_view message) {
  return {status,
          {{"Content-Type", "text/plain; charset=utf-8"}},
          fmt::format("cordon: {}\n", Printable(message))};
}

}  // namespace cordon
