// Spans, and the form in which OpenTelemetry's protocol carries them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"

namespace cordon::client {

struct Span {
  enum class Kind : uint8_t { kInternal = 1, kClient = 3 };  // The protocol's numbers.

  std::string trace_id;   // 16 bytes.
  std::string id;         // 8 bytes.
  std::string parent_id;  // Empty for the root.
  std::string name;
  Kind kind = Kind::kInternal;
  uint64_t start_ms = 0;
  uint64_t end_ms = 0;
  json::object attributes;  // Text, numbers and booleans.
  std::optional<std::string> error;
};

// An ExportTraceServiceRequest, as protobuf.
std::string EncodeSpans(const json::object& resource, const std::vector<Span>& spans);

}  // namespace cordon::client
