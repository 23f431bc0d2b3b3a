#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon::cli {

inline constexpr int kCordonFailed = 125;

// One line of Cordon's own on stderr. Much of what it tells came from an agent, so all of it is made
// printable.
void Say(std::string_view message);
void Print(std::string_view text);
// Aligned columns on stdout.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// Empty if it is not set.
std::string Environment(const std::string& name);

}  // namespace cordon::cli
