#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/host/environment.h"
#include "common/host/instance.h"
#include "common/protocol/replies.h"

namespace cordon::cli {

// One line of Cordon's own. Much of what it tells came from an agent, so all of it is made printable.
std::string OwnLine(std::string_view message);
// Writes that to stderr.
void Say(std::string_view message);
// With its advice.
void SayFailure(const Failure& failure);

void Print(std::string_view text);
// {"error": {"code", "message", "facts"}}, for a command that was given --json.
void PrintJsonError(const Failure& failure);
// Aligned columns on stdout.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// This process's variables, folder and stderr.
const client::Environment& OwnEnvironment();
// The installation that CORDON_DIR names.
const Instance& OwnInstance();

}  // namespace cordon::cli
