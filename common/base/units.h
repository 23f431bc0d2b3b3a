#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cordon {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// "4G", "4GB", "4gib" and "4 GiB" are the same size: multiples are binary, as in Docker.
uint64_t ParseSize(std::string_view text);
// "90s", "1.5h", "1h30m" or "2 hours", in milliseconds. A bare number is seconds, as in timeout(1).
uint64_t ParseDuration(std::string_view text);
// "10M", "10MB/s" or "80Mbit", in bytes a second.
uint64_t ParseRate(std::string_view text);
double ParseNumber(std::string_view text);
// With or without a $.
double ParseDollars(std::string_view text);
uint64_t ParseCount(std::string_view text);

uint16_t ParsePort(std::string_view text);
// "2027-01-31T17:00:00Z" or with an offset, or a duration from now. In milliseconds since the epoch.
int64_t ParseMoment(std::string_view text);
// In UTC, as RFC 3339 has it.
std::string FormatTime(int64_t milliseconds_since_epoch);
// The same, with its milliseconds.
std::string FormatExactTime(int64_t milliseconds_since_epoch);
std::string FormatSize(uint64_t bytes);
std::string FormatDuration(uint64_t milliseconds);

}  // namespace cordon
