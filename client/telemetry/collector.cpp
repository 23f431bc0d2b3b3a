#include "client/telemetry/collector.h"

#include <boost/asio/ip/host_name.hpp>

#include "client/session/trust.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

constexpr std::chrono::seconds kExportLimit{10};

// The variable for traces if it is set, and otherwise the one for every signal.
std::string ExporterVariable(const Environment& environment, std::string_view setting) {
  const std::string own = fmt::format("OTEL_EXPORTER_OTLP_TRACES_{}", setting);
  return environment.Get(own).empty() ? fmt::format("OTEL_EXPORTER_OTLP_{}", setting) : own;
}

// From "a=1,b=2". An error shows none of it, as a header may be a secret.
std::map<std::string, std::string> PairsIn(const Environment& environment, const std::string& variable) {
  const std::string text = environment.Get(variable);
  std::map<std::string, std::string> pairs;
  for (const std::string_view pair : Split(text, ',')) {
    if (Trim(pair).empty()) continue;
    const size_t equals = pair.find('=');
    const std::string name(Trim(pair.substr(0, equals)));
    if (equals == std::string_view::npos || name.empty() || !IsMadeOf(name, "._-/"))
      Fail("write {} as NAME=VALUE, with commas between, and %2C for a comma in a value", variable);
    pairs[name] = PercentDecoded(Trim(pair.substr(equals + 1)));
  }
  return pairs;
}

Url TracesUrl(const Environment& environment, const std::string& endpoint) {
  constexpr std::string_view kPath = "/v1/traces";
  const std::string variable = ExporterVariable(environment, "ENDPOINT");
  const std::string text(Trim(endpoint.empty() ? environment.Get(variable) : endpoint));
  if (text.empty())
    Fail("name the collector: --endpoint http://localhost:4318, or set OTEL_EXPORTER_OTLP_ENDPOINT");
  if (!text.contains("://")) Fail("start the collector's address with http:// or https://");
  if (endpoint.empty() && environment.Get(ExporterVariable(environment, "PROTOCOL")) == "grpc") {
    Fail(
        "the OTEL_ variables ask for gRPC; give the collector's HTTP address, usually port 4318, with "
        "--endpoint");
  }
  Url url = Url::Parse(text);
  const bool is_whole = url.path.ends_with(kPath) || (endpoint.empty() && variable.contains("TRACES"));
  if (!is_whole) url.path += kPath;
  return url;
}

json::object ResourceOf(const Environment& environment) {
  json::object resource = {{"service.name", "cordon"}, {"host.name", asio::ip::host_name()}};
  for (const auto& [name, value] : PairsIn(environment, "OTEL_RESOURCE_ATTRIBUTES")) resource[name] = value;
  if (const std::string name = environment.Get("OTEL_SERVICE_NAME"); !name.empty())
    resource["service.name"] = name;
  return ParseJson(JsonLine(resource)).as_object();  // Protobuf takes only UTF-8.
}

}  // namespace

Collector::Collector(const Environment& environment, const std::string& endpoint)
    : url_(TracesUrl(environment, endpoint)),
      resource_(ResourceOf(environment)),
      dialer_(CallersRoute(environment), network_) {
  for (const auto& [name, value] : PairsIn(environment, ExporterVariable(environment, "HEADERS")))
    headers_.Add(name, value);
  headers_.Set("Content-Type", "application/x-protobuf");
}

Task<> Collector::Send(const std::vector<Span>& spans) {
  Request request;
  request.method = "POST";
  request.target = url_.path.empty() ? "/" : url_.path;
  request.headers = headers_;
  const std::optional<Reply> reply = co_await Within(
      kExportLimit, dialer_.Fetch(url_.origin, std::move(request), EncodeSpans(resource_, spans)));
  if (!reply) throw UpstreamError(url_.origin, "did not answer in time");
  if (reply->status == 400 || reply->status == 413)
    Fail("{} refused some spans with HTTP {}", Address(), reply->status);
  if (reply->status / 100 != 2)
    throw UpstreamError(url_.origin, fmt::format("answered with HTTP {}", reply->status));
}

}  // namespace cordon::client
