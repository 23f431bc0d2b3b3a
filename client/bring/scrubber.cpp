#include "client/bring/scrubber.h"

#include <algorithm>
#include <array>

#include <re2/re2.h>

#include "common/base/text.h"
#include "common/policy/policy.h"

namespace cordon::client {
namespace {

bool NamesCredential(std::string_view name) {
  static const RE2 kWords(
      "(?i)(key|token|secret|passw(or)?d|pass|auth|authorization|credentials?|cookie|bearer|basic|pat)$");
  return RE2::PartialMatch(name, kWords);
}

bool HoldsVariables(std::string_view key) {
  const std::string name = Lowercase(key);
  return name == "env" || name == "environment" || name == "headers" || name == "http_headers";
}

bool LooksLikeCredential(std::string_view word) {
  static const RE2 kUrlWithSecret(R"(://([^/]*@|[^?#]*[?#].))");
  static const RE2 kLongRun("([[:alnum:]]{16,}|[[:xdigit:]]{8}-[[:xdigit:]-]{27})");
  if (RE2::PartialMatch(word, kUrlWithSecret)) return true;
  std::string run;
  for (re2::StringPiece rest(word); RE2::FindAndConsume(&rest, kLongRun, &run);) {
    if (run.find_first_of("0123456789") != std::string::npos) return true;
  }
  return false;
}

}  // namespace

std::string Scrubber::WithPlaceholders(std::string text) const {
  for (const auto& [secret, placeholder] : placeholders_)
    text = Replaced(std::move(text), secret, placeholder);
  return text;
}

bool Scrubber::IsPlain(std::string_view word) const {
  static const RE2 kReference(R"(["']?(\$\{?\w+\}?|\{env:\w+\})["']?)");
  return word.size() < kShortestSecret || RE2::FullMatch(word, kReference) ||
         std::ranges::any_of(placeholders_, [&](const auto& entry) { return word == entry.second; });
}

std::string Scrubber::Withhold() {
  ++withheld_;
  return "withheld-by-cordon";
}

std::string Scrubber::ScrubText(std::string text) {
  text = WithPlaceholders(std::move(text));
  std::string masked = text;
  if (!shapes_) shapes_.emplace(std::vector<std::string>());
  if (shapes_->Mask(text, masked)) ++withheld_;
  return masked;
}

std::string Scrubber::ScrubCommand(const std::string& text) {
  const std::string masked = ScrubText(text);
  std::vector<std::string> words;
  bool follows_name = false;
  for (const std::string_view word : Split(masked, ' ')) {
    const size_t value = word.find('=') + 1;
    const bool is_named = follows_name || (value > 0 && NamesCredential(word.substr(0, value - 1)));
    const bool goes =
        !IsPlain(word) && !IsPlain(word.substr(value)) && (is_named || LooksLikeCredential(word));
    words.push_back(goes ? Withhold() : std::string(word));
    follows_name = EqualsIgnoringCase(word, "bearer") || (word.starts_with('-') && NamesCredential(word)) ||
                   (word.ends_with(':') && NamesCredential(word.substr(0, word.size() - 1)));
  }
  return Join(words, " ");
}

void Scrubber::ScrubSettings(json::value& value, bool is_sensitive) {
  if (json::object* table = value.if_object()) {
    for (auto& field : *table) {
      // A table's own name is the user's choice, such as that of a server.
      const bool is_named =
          HoldsVariables(field.key()) || (!field.value().is_object() && NamesCredential(field.key()));
      ScrubSettings(field.value(), is_sensitive || is_named);
    }
  } else if (json::array* items = value.if_array()) {
    bool follows_name = false;
    for (json::value& item : *items) {
      const bool is_name = TextOf(item).starts_with('-') && NamesCredential(TextOf(item));
      ScrubSettings(item, is_sensitive || follows_name);
      follows_name = is_name;
    }
  } else if (value.is_string()) {
    const std::string text(TextOf(value));
    const std::string swapped = WithPlaceholders(text);
    if (!is_sensitive) {
      value = ScrubCommand(text);
    } else {
      value = std::ranges::all_of(Split(swapped, ' '), [&](auto word) { return IsPlain(word); }) ? swapped
                                                                                                 : Withhold();
    }
  }
}

}  // namespace cordon::client
