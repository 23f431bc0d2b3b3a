#pragma once

#include "common/llm/provider.h"

namespace cordon::gateway {

// Reads the usage out of a reply as it passes, plain or streamed, wherever the pieces are cut.
class Meter {
 public:
  Meter(const llm::Provider& provider, bool is_stream, bool hides_usage_event)
      : provider_(&provider), is_stream_(is_stream), hides_usage_event_(hides_usage_event && is_stream) {}

  // Both return what the client should get, valid until the next call.
  std::string_view Feed(std::string_view piece);
  std::string_view Finish();

  const llm::Report& report() const { return report_; }
  // The size of the generated text, for an estimate when there is no final report.
  uint64_t text_bytes() const { return text_bytes_; }

 private:
  void Hold(std::string_view bytes);
  void EndEvent();
  bool ReadEvent(std::string_view data);

  const llm::Provider* provider_;
  bool is_stream_;
  bool hides_usage_event_;
  llm::Report report_;
  uint64_t text_bytes_ = 0;

  std::string event_;  // The raw bytes of the current event.
  std::string passed_;
  bool overflowed_ = false;
  bool hid_last_event_ = false;
  bool at_line_start_ = true;
  bool after_return_ = false;
};

}  // namespace cordon::gateway
