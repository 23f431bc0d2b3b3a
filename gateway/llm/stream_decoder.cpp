#include "gateway/llm/stream_decoder.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "gateway/core/event_stream.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

class WholeDecoder final : public StreamDecoder {
 public:
  explicit WholeDecoder(OnEvent on_event) : on_event_(std::move(on_event)) {}

  std::string_view Feed(std::string_view piece) override {
    size_ += piece.size();
    if (text_.size() > limits::kLlmEventBytes) text_.erase(0, text_.size() - kEnding);
    text_ += piece;
    return piece;
  }

  // Of a reply that is too large to hold, such as a batch of embeddings, the usage is at the end.
  std::string_view Finish() override {
    if (size_ > text_.size()) text_.replace(0, std::min(text_.rfind("\"usage\""), text_.size()), "{");
    on_event_(ParseJson(text_), size_);
    return {};
  }

 private:
  static constexpr size_t kEnding = 16 * kKiB;

  OnEvent on_event_;
  std::string text_;
  size_t size_ = 0;
};

class ServerSentEventDecoder final : public StreamDecoder {
 public:
  ServerSentEventDecoder(bool filters, OnEvent on_event)
      : on_event_(std::move(on_event)), filters_(filters) {}

  std::string_view Feed(std::string_view piece) override {
    passed_.clear();
    size_t start = 0;
    for (size_t at = 0; at < piece.size(); ++at) {
      const char byte = piece[at];
      if (std::exchange(after_return_, byte == '\r') && byte == '\n') {
        // The rest of a line's ending. If that line ended an event, this must not wait for the next.
        if (event_.empty() && start == at) passed_ += piece.substr(start++, passed_last_event_ ? 1 : 0);
      } else if (const bool ends_line = byte == '\r' || byte == '\n';
                 std::exchange(at_line_start_, ends_line) && ends_line) {
        Hold(piece.substr(start, at + 1 - start));
        start = at + 1;
        EndEvent();
      }
    }
    Hold(piece.substr(start));
    return filters_ ? passed_ : piece;
  }

  std::string_view Finish() override {
    passed_.clear();
    EndEvent();
    return filters_ ? passed_ : std::string_view();
  }

 private:
  // A newline within the data is only white space to JSON.
  static std::string DataOf(std::string_view event) {
    std::string data;
    while (!event.empty()) {
      const std::string_view line = event.substr(0, event.find_first_of("\r\n"));
      if (line.starts_with("data:")) data += line.substr(5);
      event.remove_prefix(std::min(line.size() + 1, event.size()));
    }
    return data;
  }

  void Hold(std::string_view bytes) {
    event_ += bytes;
    if (event_.size() <= limits::kLlmEventBytes && !overflowed_) return;
    // Too large to read, so the call will be estimated.
    overflowed_ = true;
    on_event_(json::value(), event_.size());
    if (filters_) passed_ += event_;
    event_ = std::string();
  }

  void EndEvent() {
    passed_last_event_ = on_event_(ParseJson(DataOf(event_)), 0);
    if (filters_ && passed_last_event_) passed_ += event_;
    event_.clear();
    overflowed_ = false;
  }

  OnEvent on_event_;
  bool filters_;
  std::string event_;  // The raw bytes of the current event.
  std::string passed_;
  bool overflowed_ = false;
  bool passed_last_event_ = true;
  bool at_line_start_ = true;
  bool after_return_ = false;
};

class AwsEventDecoder final : public StreamDecoder {
 public:
  explicit AwsEventDecoder(OnEvent on_event) : on_event_(std::move(on_event)) {}

  std::string_view Feed(std::string_view piece) override {
    reader_.Add(piece);
    while (const auto message = reader_.Next()) {
      json::value event = ParseJson(EventStreamReader::PayloadOf(*message));
      // InvokeModel wraps the model's own events.
      if (Field(event, "bytes").is_string()) event = ParseJson(FromBase64(TextOf(Field(event, "bytes"))));
      if (EventStreamReader::HeadersOf(*message).contains(":exception-type"))
        event = {{"type", "error"}, {"error", json::object()}};
      on_event_(event, 0);
    }
    return piece;
  }

  std::string_view Finish() override { return {}; }

 private:
  OnEvent on_event_;
  EventStreamReader reader_;
};

}  // namespace

std::unique_ptr<StreamDecoder> MakeDecoder(Framing framing, bool filters, StreamDecoder::OnEvent on_event) {
  if (framing == Framing::kServerSentEvents)
    return std::make_unique<ServerSentEventDecoder>(filters, std::move(on_event));
  if (framing == Framing::kAwsEventStream) return std::make_unique<AwsEventDecoder>(std::move(on_event));
  return std::make_unique<WholeDecoder>(std::move(on_event));
}

}  // namespace cordon::gateway
