#include "launcher/daemon/metrics.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/net/address.h"
#include "launcher/host/registry.h"
#include "launcher/monitor/network.h"
#include "launcher/monitor/pool.h"

namespace cordon::launcher {

std::string Metrics(const Context& context) {
  std::string text;
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    text += fmt::format("# HELP cordon_{0} {1}.\n# TYPE cordon_{0} {2}\ncordon_{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  const Counters& counters = *context.counters;
  add("live_runs", "Runs that are live", LiveRuns(context.instance).size());
  add("warm_sandboxes", "Sandboxes that are booted ahead", CountStandingBy(context.instance));
  add("warm_starts_total", "Runs that got a sandbox that was booted ahead", counters.warm_starts.load());
  add("cold_starts_total", "Runs that booted their own sandbox", counters.cold_starts.load());
  add("failed_runs_total", "Runs that ended because a part of Cordon failed or went away",
      counters.failed_runs.load());
  add("refusals_total", "Requests that gateways refused", counters.refusals.load());
  add("alarms_total", "Alarms", counters.alarms.load());
  add("llm_calls_total", "Metered calls to models", counters.llm_calls.load());
  add("llm_tokens_total", "Tokens of those calls", counters.tokens.load());
  add("llm_dollars_total", "Dollars of those calls",
      static_cast<double>(counters.micro_dollars.load()) / 1e6);

  std::optional<NetworkStatus> network;
  BestEffort([&] { network = ConnectToNetplane(context.instance).Ask<NetworkStatus>(NetworkQuery{}); });
  add("netplane_up", "Whether the netplane answers", network ? 1 : 0);
  if (!network) return text;
  add("leased_subnets", "Subnets that are leased", network->leases);
  add("free_subnets", "Subnets that are free", network->free_subnets);
  add("filter_repairs_total", "Filters that something removed and the netplane restored", network->repairs);
  return text;
}

Fd ListenForScrapes(const Origin& origin) {
  const std::string address = origin.Authority();
  const sockaddr_in local{
      AF_INET, htons(origin.port), {htonl(Address::Parse(origin.host)->AsIpv4().value())}};
  Fd listener(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket"));
  const int on = 1;
  setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  Check(bind(*listener, reinterpret_cast<const sockaddr*>(&local), sizeof local), "listen for metrics on {}",
        address);
  Check(listen(*listener, 16), "listen for metrics on {}", address);
  return listener;
}

// We are root, so the request is not parsed at all.
void AnswerScrape(const Context& context, Fd connection) {
  std::array<char, 8192> ignored{};
  if (!AwaitReadable(*connection, Clock::now() + std::chrono::seconds(2)) ||
      read(*connection, ignored.data(), ignored.size()) <= 0)
    return;
  const std::string body = Metrics(context);
  WriteAll(*connection,
           fmt::format("HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: "
                       "{}\r\nConnection: close\r\n\r\n{}",
                       body.size(), body),
           "the metrics");
}

}  // namespace cordon::launcher
