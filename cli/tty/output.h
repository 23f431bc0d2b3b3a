#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"

namespace cordon::cli {

using namespace client;

inline constexpr int kCordonFailed = 125;

// One line of Cordon's own on stderr. Much of what it tells came from an agent, so all of it is made
// printable.
void Say(std::string_view message);
void Print(std::string_view text);
// Aligned columns on stdout.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// This process's variables, folder and stderr.
const Environment& OwnEnvironment();

}  // namespace cordon::cli
