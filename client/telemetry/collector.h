#pragma once

#include "client/host/environment.h"
#include "client/host/own_network.h"
#include "client/telemetry/span.h"

namespace cordon::client {

// An OpenTelemetry collector, reached over HTTP as the standard OTEL_ variables say. Its lookups block.
class Collector {
 public:
  // An `endpoint` takes the place of the variables for that.
  Collector(const Environment& environment, const std::string& endpoint);

  std::string Address() const { return url_.ToString(); }
  // Throws unless the collector has taken them: an UpstreamError, if it would take no others either.
  Task<> Send(const std::vector<Span>& spans);

 private:
  Url url_;
  Headers headers_;
  json::object resource_;
  OwnNetwork network_;
  Dialer dialer_;
};

}  // namespace cordon::client
