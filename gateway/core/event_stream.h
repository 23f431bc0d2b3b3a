#pragma once

#include <optional>

#include "gateway/core/masker.h"

// AWS's binary event stream: each message has its length, headers, a payload and two checksums.
namespace cordon::gateway {

inline constexpr std::string_view kEventStreamType = "application/vnd.amazon.eventstream";

// Cuts such a stream into whole messages.
class EventStreamReader {
 public:
  void Add(std::string_view piece);
  // Valid until the next Add. Throws if the lengths make no sense.
  std::optional<std::string_view> Next();

  static std::string_view HeadersOf(std::string_view message);
  static std::string_view PayloadOf(std::string_view message);

 private:
  std::string held_;
  size_t start_ = 0;
};

// Masks each message as soon as it is whole, and corrects its checksum.
class EventStreamMasker final : public StreamMasker {
 public:
  explicit EventStreamMasker(const std::vector<std::string>& secrets) : masker_(secrets) {}

  std::string_view Feed(std::string_view piece) override;
  std::string_view Finish() override { return {}; }

 private:
  Masker masker_;
  EventStreamReader reader_;
  std::string ready_;
};

}  // namespace cordon::gateway
