#include "cli/commands/allow.h"

#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "cli/tty/output.h"
#include "client/authoring/text.h"
#include "client/policy/host_rules.h"
#include "client/policy/standing.h"
#include "client/runs/live_runs.h"
#include "client/runs/records.h"
#include "common/base/text.h"
#include "common/policy/rules.h"

namespace cordon::cli {
namespace {

constexpr size_t kMostOffers = 10;

// The latest first, as --allow takes them.
std::vector<std::string> RefusedHosts(const std::string& id) {
  std::vector<std::string> hosts;
  for (const auto record = client::ResultOf(client::ReadRecord(OwnInstance(), id));
       const json::value& line : record | std::views::reverse) {
    const json::value& needs = Field(line, "needs");
    const std::string_view port = TextOf(Field(needs, "port"));
    std::string host(TextOf(Field(needs, "host")));
    // The agent chose this name, so it must stand for one host and no more.
    if (host.empty() || !IsMadeOf(host, ".-_") || IsInternal(host)) continue;
    if (!port.empty() && port != "80" && port != "443") host += fmt::format(":{}", port);
    if (std::ranges::count(hosts, host) == 0 && hosts.size() < kMostOffers) hosts.push_back(std::move(host));
  }
  return hosts;
}

// The agent can make a terminal answer its queries, but never with a lone letter. 0 if the terminal has gone.
char ReadAnswer(int keys) {
  tcflush(keys, TCIFLUSH);
  for (std::array<char, 256> typed{}; AwaitReadable(keys, After(std::chrono::minutes(1)));) {
    const ssize_t size = read(keys, typed.data(), typed.size());
    if (size <= 0) break;
    if (size == 1) return typed[0];
  }
  return 0;
}

void Allow(const std::string& id, const fs::path& project, const std::string& host, char answer) {
  Grant grant{.once = answer == 'o'};
  client::SetHost(grant.allow.emplace_back(), host);
  client::ResultOf(client::ChangeGrants(OwnInstance(), id, grant));
  if (answer == 'p') {
    client::AppendToPolicy(OwnEnvironment(), project,
                           fmt::format("\n[[allow]]\nhost = {}\n", client::TomlString(host)));
  }
}

}  // namespace

void OfferRefusedHosts(const std::string& id, const fs::path& project, int keys, int screen) {
  const auto say = [&](std::string_view text) {
    WriteAll(screen, fmt::format("\r\n\033[Kcordon: {}", Printable(text)), "to the terminal");
  };
  try {
    for (const std::string& host : RefusedHosts(id)) {
      say(fmt::format("allow {}? [o]nce, for this [r]un, for this [p]roject, [n]ext, or Enter to go back ",
                      host));
      const char answer = ReadAnswer(keys);
      if (answer == 'n') continue;
      if (answer != 'o' && answer != 'r' && answer != 'p') return;
      Allow(id, project, host, answer);
      say(fmt::format("allowed {}; ask the agent to try again", host));
      return;
    }
    say("no other host has been refused; press Enter ");
  } catch (const Error& error) {
    say(fmt::format("{}; press Enter ", error.what()));
  }
  ReadAnswer(keys);
}

}  // namespace cordon::cli
