#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include <fmt/chrono.h>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {
namespace {

constexpr double kLargest = 9e15;  // Still exact as a double.

struct Unit {
  std::string_view spellings;
  uint64_t value;
};

constexpr auto kSizeUnits = std::to_array<Unit>({
    {",b", 1},
    {"k,kb,ki,kib", kKiB},
    {"m,mb,mi,mib", kMiB},
    {"g,gb,gi,gib", kGiB},
    {"t,tb,ti,tib", 1024 * kGiB},
});

constexpr auto kTimeUnits = std::to_array<Unit>({
    {"ms", 1},
    {",s,sec,secs,second,seconds", 1'000},
    {"m,min,mins,minute,minutes", 60'000},
    {"h,hr,hrs,hour,hours", 3'600'000},
    {"d,day,days", 86'400'000},
});

std::optional<double> TakeNumber(std::string_view& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc{} || !(number >= 0 && number < kLargest)) return std::nullopt;
  text = Trim({end, text.end()});
  return number;
}

// Takes a number and its unit off the front of `text`.
std::optional<double> TakeQuantity(std::string_view& text, std::span<const Unit> units) {
  const auto number = TakeNumber(text);
  if (!number) return std::nullopt;
  const auto* const end = std::ranges::find_if_not(text, [](unsigned char c) { return std::isalpha(c); });
  const std::string spelling = Lowercase({text.begin(), end});
  text = Trim({end, text.end()});
  for (const Unit& unit : units) {
    const double quantity = *number * static_cast<double>(unit.value);
    if (std::ranges::count(Split(unit.spellings, ','), spelling) > 0 && quantity < kLargest) return quantity;
  }
  return std::nullopt;
}

}  // namespace

uint64_t ParseSize(std::string_view text) {
  std::string_view rest = Trim(text);
  const auto size = TakeQuantity(rest, kSizeUnits);
  if (!size || !rest.empty()) Fail("\"{}\" is not a size; write one like 512MiB or 4GiB", text);
  return static_cast<uint64_t>(*size);
}

uint64_t ParseRate(std::string_view text) {
  std::string_view amount = Trim(text);
  if (const std::string lower = Lowercase(amount); lower.ends_with("/s") || lower.ends_with("bps"))
    amount.remove_suffix(2);
  const bool is_per_second = amount.size() < Trim(text).size();
  const bool says_bits = Lowercase(amount).ends_with("bit");
  if (!says_bits && !amount.ends_with('b')) return ParseSize(amount);
  if (!says_bits && !is_per_second)
    Fail("{} could be bits or bytes; write a rate like 80Mbit or 10MB/s", text);

  // Multiples of bits are decimal, as in tc(8).
  amount.remove_suffix(says_bits ? 3 : 1);
  const size_t power = amount.empty() ? 0 : std::string_view("kmg").find(Lowercase(amount).back()) + 1;
  amount.remove_suffix(power > 0 ? 1 : 0);
  return static_cast<uint64_t>(std::clamp(ParseNumber(Trim(amount)) * std::pow(1000, power) / 8, 0.0, 1e15));
}

uint64_t ParseDuration(std::string_view text) {
  std::string_view rest = Trim(text);
  double total = 0;
  for (bool first = true; first || !rest.empty(); first = false) {
    const auto part = TakeQuantity(rest, kTimeUnits);
    // "1h30" could mean minutes or seconds.
    const bool ambiguous = !first && std::isdigit(static_cast<unsigned char>(Trim(text).back())) != 0;
    if (!part || ambiguous) Fail("\"{}\" is not a duration; write one like 90s, 10m or 1h30m", text);
    total += *part;
  }
  return static_cast<uint64_t>(std::min(std::round(total), kLargest));
}

double ParseNumber(std::string_view text) {
  std::string_view rest = Trim(text);
  const auto number = TakeNumber(rest);
  if (!number || !rest.empty()) Fail("\"{}\" is not a number; write one like 2 or 0.5", text);
  return *number;
}

double ParseDollars(std::string_view text) {
  return ParseNumber(Trim(text).substr(Trim(text).starts_with('$') ? 1 : 0));
}

uint64_t ParseCount(std::string_view text) {
  std::string_view rest = Trim(text);
  const auto number = TakeNumber(rest);
  if (!number || !rest.empty() || *number != std::floor(*number)) Fail("\"{}\" is not a whole number", text);
  return static_cast<uint64_t>(*number);
}

std::string FormatSize(uint64_t bytes) {
  auto size = static_cast<double>(bytes);
  for (const std::string_view unit : {"B", "KiB", "MiB", "GiB"}) {
    if (size < 1024) return fmt::format("{:.4g}{}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.4g}TiB", size);
}

std::string FormatDuration(uint64_t milliseconds) {
  if (milliseconds < 60'000) return fmt::format("{:.3g}s", static_cast<double>(milliseconds) / 1000);
  const uint64_t seconds = milliseconds / 1000;
  const auto part = [](uint64_t number, char unit) {
    return number > 0 ? fmt::format("{}{}", number, unit) : "";
  };
  return part(seconds / 3600, 'h') + part(seconds / 60 % 60, 'm') + part(seconds % 60, 's');
}

uint16_t ParsePort(std::string_view text) {
  const bool is_number =
      !Trim(text).empty() && Trim(text).find_first_not_of("0123456789") == std::string_view::npos;
  if (!is_number || ParseCount(text) == 0 || ParseCount(text) > 65535)
    Fail("\"{}\" is not a port; write one number from 1 to 65535", text);
  return static_cast<uint16_t>(ParseCount(text));
}

int64_t ParseMoment(std::string_view text) {
  if (!text.contains(':') && !text.contains('-')) return NowMs() + static_cast<int64_t>(ParseDuration(text));
  tm parts{};
  std::string spelled = Replaced(std::string(Trim(text)), " ", "T");
  // Drop a fraction of a second, such as JavaScript's toISOString writes.
  if (const size_t dot = spelled.find('.'); dot != std::string::npos)
    spelled.erase(dot, spelled.find_first_not_of("0123456789", dot + 1) - dot);
  const char* end = strptime(spelled.c_str(), "%FT%T%z", &parts);
  if (!end || *end != '\0') {
    Fail(
        "\"{}\" is not a time with its zone; write one like 2027-01-31T17:00:00Z, or a duration from the "
        "start",
        text);
  }
  const int64_t offset = parts.tm_gmtoff;
  return (timegm(&parts) - offset) * 1000;
}

std::string FormatExactTime(int64_t milliseconds_since_epoch) {
  const int64_t time = std::max<int64_t>(milliseconds_since_epoch, 0);
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(time / 1000), time % 1000);
}

std::string FormatTime(int64_t milliseconds_since_epoch) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(milliseconds_since_epoch / 1000));
}

}  // namespace cordon
