#include "gateway/llm/meter.h"

#include <algorithm>

#include "common/llm/request.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

// The data of a server-sent event. A newline within it is only white space to JSON.
std::string DataOf(std::string_view event) {
  std::string data;
  while (!event.empty()) {
    const std::string_view line = event.substr(0, event.find_first_of("\r\n"));
    if (line.starts_with("data:")) data += line.substr(5);
    event.remove_prefix(std::min(line.size() + 1, event.size()));
  }
  return data;
}

// Every API streams what it generates as strings below a field called "delta".
uint64_t TextBytes(const json::value& value, bool in_delta = false) {
  uint64_t bytes = in_delta ? TextOf(value).size() : 0;
  for (const json::value& item : ItemsOf(value)) bytes += TextBytes(item, in_delta);
  if (!value.is_object()) return bytes;
  for (const auto& field : value.get_object()) {
    if (llm::IsAmong(field.key(), {"type", "role", "id", "signature"})) continue;
    bytes += TextBytes(field.value(), in_delta || field.key() == "delta");
  }
  return bytes;
}

}  // namespace

std::string_view Meter::Feed(std::string_view piece) {
  passed_.clear();
  size_t start = 0;
  for (size_t at = 0; is_stream_ && at < piece.size(); ++at) {
    const char byte = piece[at];
    if (std::exchange(after_return_, byte == '\r') && byte == '\n') {
      // The rest of a line's ending. If that line ended an event, this must not wait for the next.
      if (event_.empty() && start == at) passed_ += piece.substr(start++, hid_last_event_ ? 0 : 1);
    } else if (const bool ends_line = byte == '\r' || byte == '\n';
               std::exchange(at_line_start_, ends_line) && ends_line) {
      Hold(piece.substr(start, at + 1 - start));
      start = at + 1;
      EndEvent();
    }
  }
  Hold(piece.substr(start));
  return hides_usage_event_ ? passed_ : piece;
}

std::string_view Meter::Finish() {
  passed_.clear();
  EndEvent();
  return hides_usage_event_ ? passed_ : std::string_view();
}

void Meter::Hold(std::string_view bytes) {
  event_ += bytes;
  if (event_.size() <= limits::kLlmEventBytes && !overflowed_) return;
  // Too large to read, so the call will be estimated.
  overflowed_ = true;
  text_bytes_ += event_.size();
  if (hides_usage_event_) passed_ += event_;
  event_ = std::string();
}

void Meter::EndEvent() {
  hid_last_event_ = ReadEvent(is_stream_ ? DataOf(event_) : event_);
  if (hides_usage_event_ && !hid_last_event_) passed_ += event_;
  event_.clear();
  overflowed_ = false;
}

// Returns whether the event holds only usage.
bool Meter::ReadEvent(std::string_view data) {
  const json::value event = ParseJson(data);
  text_bytes_ += is_stream_ ? TextBytes(event) : data.size();
  provider_->read_usage(event, report_);
  return Field(event, "usage").is_object() && ItemsOf(Field(event, "choices")).empty();
}

}  // namespace cordon::gateway
