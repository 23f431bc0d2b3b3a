#pragma once

#include <boost/json/monotonic_resource.hpp>

#include "common/llm/request.h"

namespace cordon::gateway {

// A request's JSON. It is forwarded byte for byte, but for the fields that are edited.
class RequestBody {
 public:
  static constexpr size_t kMaxDepth = 256;
  static constexpr size_t kMaxValues = 1'000'000;

  // Throws BadRequest.
  explicit RequestBody(std::string text);

  const json::value& value() const { return value_; }
  size_t size() const { return text_.size(); }
  std::string Edited(const llm::Edits& edits) &&;

 private:
  std::string text_;
  json::monotonic_resource arena_;
  json::value value_;
  std::vector<size_t> keys_;  // Where each top-level field starts.
};

}  // namespace cordon::gateway
