#pragma once

#include "client/telemetry/span.h"

namespace cordon::client {

// Turns the lines of a run's record into the spans of one trace. The ids are taken from the lines' hashes, so
// a span that is sent twice is the same span.
class RunTrace {
 public:
  // Takes the record's first line.
  explicit RunTrace(json::value start) : start_(std::move(start)) {}

  // The line that ends the run gives the root span. The first line and the seal give none.
  std::optional<Span> SpanOf(const json::value& line) const;

 private:
  void DescribeRun(const json::value& end, Span& span) const;
  void DescribeCall(const json::value& call, Span& span) const;

  json::value start_;
};

}  // namespace cordon::client
