#include "gateway/llm/meter.h"

#include "common/llm/request.h"

namespace cordon::gateway {
namespace {

// Every API streams what it generates as strings below a field called "delta" or "parts".
uint64_t TextBytes(const json::value& value, bool is_generated = false) {
  uint64_t bytes = is_generated ? TextOf(value).size() : 0;
  for (const json::value& item : ItemsOf(value)) bytes += TextBytes(item, is_generated);
  if (!value.is_object()) return bytes;
  for (const auto& field : value.get_object()) {
    if (llm::IsAmong(field.key(), {"type", "role", "id", "signature", "thoughtSignature"})) continue;
    bytes += TextBytes(field.value(), is_generated || llm::IsAmong(field.key(), {"delta", "parts"}));
  }
  return bytes;
}

}  // namespace

Meter::Meter(const llm::Dialect& dialect, Framing framing, bool hides_usage_event)
    : dialect_(&dialect),
      hides_usage_event_(hides_usage_event),
      decoder_(MakeDecoder(framing, hides_usage_event, std::bind_front(&Meter::ReadEvent, this))) {}

bool Meter::ReadEvent(const json::value& event, size_t bytes) {
  dialect_->read_event(event, report_);
  if (!report_.failed) text_bytes_ += bytes > 0 ? bytes : TextBytes(event);
  return !hides_usage_event_ || !Field(event, "usage").is_object() ||
         !ItemsOf(Field(event, "choices")).empty();
}

}  // namespace cordon::gateway
