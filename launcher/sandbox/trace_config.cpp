#include "launcher/sandbox/trace_config.h"

#include <fmt/core.h>

#include "common/base/json.h"
#include "launcher/shared/watched_calls.h"

namespace cordon::launcher {
namespace {

json::object Point(std::string_view name, json::array context, json::array optional = {}) {
  return {{"name", name}, {"context_fields", std::move(context)}, {"optional_fields", std::move(optional)}};
}

}  // namespace

std::string TraceConfig(const std::string& endpoint) {
  json::array points;
  points.push_back(Point("sentry/execve", {"process_name"}));
  points.push_back(Point("syscall/open/enter", {"cwd", "process_name"}));
  points.push_back(Point("syscall/openat/enter", {"cwd", "process_name"}, {"fd_path"}));
  for (const auto& [number, name] : WatchedCalls())
    points.push_back(Point(fmt::format("syscall/sysno/{}/enter", number), {"process_name"}));
  // With so many retries, a program that outruns us waits, and cannot hide a call in a flood.
  const json::object sink = {
      {"name", "remote"}, {"config", {{"endpoint", endpoint}, {"retries", 10'000}, {"backoff_max", "1ms"}}}};
  json::object session = {{"name", "Default"}, {"points", std::move(points)}};
  session["sinks"].emplace_array().emplace_back(sink);
  return ToJson(json::object{{"trace_session", std::move(session)}});
}

}  // namespace cordon::launcher
