#include "client/bring/scrubber.h"

#include <algorithm>
#include <array>

#include <re2/re2.h>

#include "common/base/text.h"
#include "common/policy/policy.h"

namespace cordon::client {
namespace {

// With Abseil, RE2's view is a type of its own.
re2::StringPiece Piece(std::string_view text) { return {text.data(), text.size()}; }

bool NamesCredential(std::string_view name) {
  static const RE2 kWords(
      "(?i)(key|token|secret|passw(or)?d|pass|auth|authorization|credentials?|cookie|bearer|basic|pat)$");
  return RE2::PartialMatch(Piece(name), kWords);
}

// As --token, Authorization:, PASSWORD= before a quote, and Bearer do.
bool AnnouncesCredential(std::string_view word) {
  if (word.ends_with(':') || word.ends_with('=')) return NamesCredential(word.substr(0, word.size() - 1));
  return (word.starts_with('-') && NamesCredential(word)) ||
         MatchesAnyGlob({"basic", "bearer", "token"}, Lowercase(word));
}

// A password in a URL or after NAME= may hold what would end any other word.
std::string_view FirstWord(std::string_view text) {
  static const RE2 kWithPassword(R"(([\w+.-]+://[^/\s]*@[^\s"'`;)]*))");
  re2::StringPiece rest = Piece(text);
  if (re2::StringPiece url; RE2::Consume(&rest, kWithPassword, &url)) return text.substr(0, url.size());
  const std::string_view word = text.substr(0, text.find_first_of(" \t\n\"'`();<>|"));
  if (!word.contains('=') || !NamesCredential(word.substr(0, word.find('=')))) return word;
  const std::string_view setting = text.substr(0, text.find_first_of(" \t\n\"'`;"));
  return setting.contains("$(") ? word : setting.substr(0, setting.find_last_not_of(')') + 1);
}

bool HoldsVariables(std::string_view key) {
  const std::string name = Lowercase(key);
  return name == "env" || name == "environment" || name == "headers" || name == "http_headers";
}

bool LooksLikeCredential(std::string_view word) {
  static const RE2 kUrlWithSecret(R"(://([^/]*@|[^?#]*[?#].))");
  static const RE2 kLongRun("([[:alnum:]]{16,}|[[:xdigit:]]{8}-[[:xdigit:]-]{27})");
  if (RE2::PartialMatch(Piece(word), kUrlWithSecret)) return true;
  std::string run;
  for (re2::StringPiece rest = Piece(word); RE2::FindAndConsume(&rest, kLongRun, &run);) {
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
  return word.size() < kShortestSecret || RE2::FullMatch(Piece(word), kReference) ||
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

std::string Scrubber::ScrubWord(std::string_view word, std::string_view previous) {
  static const RE2 kAttachedPassword("-p.*[^a-z0-9=-].*");
  const bool follows_name =
      AnnouncesCredential(previous) || (MatchesAnyGlob({"-u", "--user"}, previous) && word.contains(':'));
  // In NAME=VALUE only the value counts. Any other word may hold = too, as a URL or base64 does.
  const std::string_view name = word.substr(0, word.find('='));
  const bool is_setting = !follows_name && name.size() < word.size() && IsMadeOf(name, "-_.") &&
                          !LooksLikeCredential(name) && (NamesCredential(name) || !word.ends_with('='));
  const std::string_view value = is_setting ? word.substr(name.size() + 1) : word;
  const bool is_named =
      follows_name || (is_setting ? NamesCredential(name) : RE2::FullMatch(Piece(word), kAttachedPassword));
  if (IsPlain(value) || !(is_named || LooksLikeCredential(value))) return std::string(word);
  return std::string(word.substr(0, word.size() - value.size())) + Withhold();
}

// What lies between the words stays, or the command's quotes and brackets would no longer match.
std::string Scrubber::ScrubCommand(const std::string& text) {
  const std::string masked = ScrubText(text);
  std::string scrubbed;
  std::string_view previous;
  char quote = 0;  // The one that is open.
  for (std::string_view rest = masked; !rest.empty();) {
    const bool is_quoted_value = quote != 0 && scrubbed.back() == quote && AnnouncesCredential(previous);
    const std::string_view word = is_quoted_value ? rest.substr(0, rest.find(quote)) : FirstWord(rest);
    const std::string_view after = rest.substr(word.size(), 1);
    scrubbed.append(ScrubWord(word, previous)).append(after);
    if (after == std::string_view(&quote, 1)) {
      quote = 0;
    } else if (quote == 0 && (after == "\"" || after == "'")) {
      quote = after[0];
    }
    rest.remove_prefix(word.size() + after.size());
    if (!word.empty()) previous = word;
  }
  return scrubbed;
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
