#pragma once

#include <functional>
#include <memory>

#include "common/base/json.h"

namespace cordon::gateway {

// Turns the body of a reply into its JSON events, wherever the pieces are cut.
class StreamDecoder {
 public:
  // Takes an event, and the size of a whole reply or of what was too large to read. Returns whether to pass
  // it on.
  using OnEvent = std::function<bool(const json::value& event, size_t bytes)>;

  virtual ~StreamDecoder() = default;

  // Both return what the client should get, valid until the next call.
  virtual std::string_view Feed(std::string_view piece) = 0;
  virtual std::string_view Finish() = 0;
};

enum class Framing : uint8_t { kWhole, kServerSentEvents, kAwsEventStream };

// Only server-sent events can be left out, and only if it `filters`.
std::unique_ptr<StreamDecoder> MakeDecoder(Framing framing, bool filters, StreamDecoder::OnEvent on_event);

}  // namespace cordon::gateway
