#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gateway/core/masker.h"

namespace cordon::gateway {

// Whether a body of this type is a series of gRPC's length-prefixed messages, as gRPC-Web's and Connect's
// are.
bool HasGrpcFraming(std::string_view content_type);

// Masks secrets in such a body. Each message goes out as soon as it is whole, whatever byte it ends in. A
// compressed one goes out decompressed.
class GrpcMasker final : public StreamMasker {
 public:
  explicit GrpcMasker(const std::vector<std::string>& secrets) : masker_(secrets) {}

  std::string_view Feed(std::string_view piece) override;
  std::string_view Finish() override;

 private:
  bool IsCompressed() const { return (prefix_[0] & 1) != 0; }
  void StartMessage();
  void EndMessage();

  Masker masker_;
  std::string prefix_;  // A byte of flags and four of length.
  uint32_t unread_ = 0;
  std::string compressed_;
  std::string ready_;
};

}  // namespace cordon::gateway
