#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cordon {

// Spells out control characters, invalid UTF-8 and direction overrides, so that a terminal shows them as
// text.
std::string Printable(std::string_view text);
// Joins words, quoting them as a shell would need.
std::string ShellWords(const std::vector<std::string>& words);

// Whether it holds nothing but ASCII letters, digits and `punctuation`.
bool IsMadeOf(std::string_view text, std::string_view punctuation);
std::string Lowercase(std::string_view text);
bool EqualsIgnoringCase(std::string_view left, std::string_view right);
std::string_view Trim(std::string_view text);
std::string_view WithoutByteOrderMark(std::string_view text);
std::vector<std::string_view> Split(std::string_view text, char separator);
std::string Join(const std::vector<std::string>& items, std::string_view separator);
// "a, b and 3 more".
std::string FirstFew(std::vector<std::string> items, size_t most);
// `*` stands for any run of characters, and nothing else is special.
bool MatchesGlob(std::string_view pattern, std::string_view text);
bool MatchesAnyGlob(const std::vector<std::string>& patterns, std::string_view text);

std::string Base64(std::string_view bytes);
// Stops at the first character that is not base64.
std::string FromBase64(std::string_view text);
std::string Hex(std::span<const unsigned char> bytes);
// If `only` is given, it decodes nothing but letters, digits and those characters.
std::string PercentDecoded(std::string_view text, std::optional<std::string_view> only = std::nullopt);
// Escapes all but letters, digits and `kept`.
std::string PercentEncoded(std::string_view text, std::string_view kept = "-._~");
std::string Replaced(std::string text, std::string_view old, std::string_view with);
std::string FormatDollars(double dollars);
// "1 call", "2 calls".
std::string Count(uint64_t number, std::string_view noun);

// `bytes` from the kernel's generator, as twice as many hex digits.
std::string RandomHex(size_t bytes);

}  // namespace cordon
