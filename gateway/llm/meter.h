#pragma once

#include "common/base/owned.h"
#include "common/llm/dialect.h"
#include "gateway/llm/stream_decoder.h"

namespace cordon::gateway {

// Reads the usage out of a reply as it passes.
class Meter : Immovable {
 public:
  Meter(const llm::Dialect& dialect, Framing framing, bool hides_usage_event);

  // Both return what the client should get, valid until the next call.
  std::string_view Feed(std::string_view piece) { return decoder_->Feed(piece); }
  std::string_view Finish() { return decoder_->Finish(); }

  const llm::Report& report() const { return report_; }
  // The size of the generated text, for an estimate when there is no final report.
  uint64_t text_bytes() const { return text_bytes_; }

 private:
  bool ReadEvent(const json::value& event, size_t bytes);

  const llm::Dialect* dialect_;
  bool hides_usage_event_;
  std::unique_ptr<StreamDecoder> decoder_;
  llm::Report report_;
  uint64_t text_bytes_ = 0;
};

}  // namespace cordon::gateway
