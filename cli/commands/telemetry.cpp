#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/telemetry/exporter.h"
#include "common/base/text.h"

namespace cordon::cli {
namespace {

constexpr std::chrono::seconds kExportInterval{2};
constexpr std::chrono::seconds kLongestExportInterval{30};

// It says when sending stops working, and when it works again.
Task<> KeepExporting(client::Exporter& exporter) {
  std::string trouble;
  for (std::chrono::seconds interval = kExportInterval;;) {
    try {
      co_await exporter.SendNew();
      if (!std::exchange(trouble, {}).empty()) Say("sending works again");
      interval = kExportInterval;
    } catch (const Error& error) {
      if (std::exchange(trouble, error.what()) != error.what())
        Say(trouble + "; the records are kept, and will be sent later");
      interval = std::min(2 * interval, kLongestExportInterval);
    }
    co_await Sleep(interval);
  }
}

Task<> ExportRecords(std::string endpoint, bool follow) {
  client::Collector collector(OwnEnvironment(), endpoint);
  client::Exporter exporter(OwnInstance(), collector);
  Task<> work = follow ? KeepExporting(exporter) : exporter.SendNew();
  co_await std::move(work);
  Say(fmt::format("sent {} to {}", Count(exporter.spans_sent(), "span"), collector.Address()));
}

}  // namespace

int TelemetryCommand(Arguments& arguments) {
  std::string endpoint;
  bool follow = false;
  arguments.Option("--endpoint", endpoint, "URL",
                   "The collector's HTTP address (OTEL_EXPORTER_OTLP_ENDPOINT)");
  arguments.Flag("-f,--follow", follow, "Go on sending, as runs write their records");
  arguments.Examples({"cordon telemetry --follow --endpoint http://localhost:4318"});
  arguments.Parse();
  RunToEnd(ExportRecords(endpoint, follow));
  return 0;
}

}  // namespace cordon::cli
