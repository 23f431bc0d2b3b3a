#include "client/telemetry/span.h"

#include <protozero/pbf_writer.hpp>

// Each number is a field of opentelemetry/proto/trace/v1/trace.proto, or of a file that it imports.
namespace cordon::client {
namespace {

using protozero::pbf_writer;

void AddAttributes(pbf_writer& message, protozero::pbf_tag_type field, const json::object& attributes) {
  for (const auto& [key, value] : attributes) {
    pbf_writer pair(message, field);
    pair.add_string(1, key.data(), key.size());
    pbf_writer any(pair, 2);
    if (value.is_string()) {
      any.add_string(1, value.get_string().data(), value.get_string().size());
    } else if (value.is_bool()) {
      any.add_bool(2, value.get_bool());
    } else if (value.is_int64()) {
      any.add_int64(3, value.get_int64());
    } else {
      any.add_double(4, NumberOf(value));
    }
  }
}

void AddSpan(pbf_writer& scope_spans, const Span& span) {
  constexpr uint64_t kNanosecondsPerMs = 1'000'000;
  constexpr int kStatusError = 2;
  pbf_writer message(scope_spans, 2);
  message.add_bytes(1, span.trace_id);
  message.add_bytes(2, span.id);
  if (!span.parent_id.empty()) message.add_bytes(4, span.parent_id);
  message.add_string(5, span.name);
  message.add_enum(6, static_cast<int>(span.kind));
  message.add_fixed64(7, span.start_ms * kNanosecondsPerMs);
  message.add_fixed64(8, span.end_ms * kNanosecondsPerMs);
  AddAttributes(message, 9, span.attributes);
  if (!span.error) return;
  pbf_writer status(message, 15);
  status.add_string(2, *span.error);
  status.add_enum(3, kStatusError);
}

}  // namespace

std::string EncodeSpans(const json::object& resource, const std::vector<Span>& spans) {
  std::string bytes;
  pbf_writer request(bytes);
  pbf_writer resource_spans(request, 1);
  pbf_writer source(resource_spans, 1);
  AddAttributes(source, 1, resource);
  source.commit();
  pbf_writer scope_spans(resource_spans, 2);
  pbf_writer(scope_spans, 1).add_string(1, "cordon");
  for (const Span& span : spans) AddSpan(scope_spans, span);
  scope_spans.commit();
  resource_spans.commit();
  return bytes;
}

}  // namespace cordon::client
