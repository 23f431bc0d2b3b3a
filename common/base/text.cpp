#include "common/base/text.h"

#include <sys/random.h>

#include <algorithm>
#include <charconv>

#include <boost/beast/core/detail/base64.hpp>
#include <boost/locale/utf.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/base/error.h"

namespace cordon {
namespace {

char Lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool IsShown(uint32_t point) {
  const bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
  const bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return !control && !reorders && point <= 0x10ffff;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  for (const auto* next = text.begin(); next != text.end();) {
    const auto* const start = next;
    if (IsShown(boost::locale::utf::utf_traits<char>::decode(next, text.end()))) {
      shown.append(start, next);
    } else {
      shown += *start == '\n' ? "\\n" : fmt::format("\\x{:02x}", static_cast<unsigned char>(*start));
      next = start + 1;
    }
  }
  return shown;
}

std::string ShellWords(const std::vector<std::string>& words) {
  std::vector<std::string> quoted;
  for (const auto& word : words) {
    const bool plain = !word.empty() && IsMadeOf(word, "%+,-./:=@_");
    quoted.push_back(plain ? word : fmt::format("'{}'", fmt::join(Split(word, '\''), "'\\''")));
  }
  return Join(quoted, " ");
}

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || punctuation.contains(c);
  });
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), Lower);
  return lower;
}

bool EqualsIgnoringCase(std::string_view left, std::string_view right) {
  return std::ranges::equal(left, right, {}, Lower, Lower);
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

std::string Join(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

bool MatchesGlob(std::string_view pattern, std::string_view text) {
  if (!pattern.contains('*')) return pattern == text;
  size_t star = pattern.find('*');
  if (!text.starts_with(pattern.substr(0, star))) return false;
  for (text.remove_prefix(star);;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return text.ends_with(pattern);
    const size_t at = text.find(pattern.substr(0, star));
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + star);
  }
}

std::string FirstFew(std::vector<std::string> items, size_t most) {
  const std::string more = items.size() > most ? fmt::format(" and {} more", items.size() - most) : "";
  items.resize(std::min(items.size(), most));
  return Join(items, ", ") + more;
}

bool MatchesAnyGlob(const std::vector<std::string>& patterns, std::string_view text) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& pattern) { return MatchesGlob(pattern, text); });
}

std::string Base64(std::string_view bytes) {
  namespace base64 = boost::beast::detail::base64;
  std::string text(base64::encoded_size(bytes.size()), '\0');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

std::string FromBase64(std::string_view text) {
  namespace base64 = boost::beast::detail::base64;
  std::string bytes(base64::decoded_size(text.size()) + 3, '\0');
  bytes.resize(base64::decode(bytes.data(), text.data(), text.size()).first);
  return bytes;
}

std::string Hex(std::span<const unsigned char> bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

std::string PercentDecoded(std::string_view text, std::optional<std::string_view> only) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    const bool is_escape =
        text[at] == '%' && std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() == 2;
    const char letter = static_cast<char>(byte);
    const bool decodes = is_escape && (!only || IsMadeOf({&letter, 1}, *only));
    decoded += decodes ? letter : text[at];
    at += decodes ? 2 : 0;
  }
  return decoded;
}

std::string PercentEncoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char& byte : text) {
    if (IsMadeOf({&byte, 1}, kept)) {
      encoded += byte;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(byte));
    }
  }
  return encoded;
}

std::string Replaced(std::string text, std::string_view old, std::string_view with) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

std::string FormatDollars(double dollars) {
  return fmt::format("${:.{}f}", dollars, dollars > 0 && dollars < 0.1 ? 4 : 2);
}

std::string Count(uint64_t number, std::string_view noun) {
  const std::string_view plural = noun.ends_with('s') || noun.ends_with("sh") ? "es" : "s";
  return fmt::format("{} {}{}", fmt::group_digits(number), noun, number == 1 ? "" : plural);
}

std::string RandomHex(size_t bytes) {
  std::vector<unsigned char> random(bytes);
  Check(getentropy(random.data(), random.size()), "get random bytes");
  return Hex(random);
}

}  // namespace cordon
