#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/policy/credential_shapes.h"

namespace cordon::client {

// Masks credentials in one stream, wherever it is cut. It holds back a line until it ends. A stream that
// starts as binary passes untouched.
class OutputFilter {
 public:
  explicit OutputFilter(std::shared_ptr<const CredentialShapes> shapes) : shapes_(std::move(shapes)) {}

  // Both return what can go out. After Flush, the rest of a credential that it cut in two is still masked.
  std::string Feed(std::string_view piece);
  std::string Flush();
  bool HasFound() const { return found_; }

 private:
  void MaskPrivateKeys();

  std::shared_ptr<const CredentialShapes> shapes_;
  std::string text_;  // From the start of a line.
  std::string masked_;
  size_t passed_ = 0;  // Of those.
  std::optional<bool> is_binary_;
  bool in_private_key_ = false;
  bool found_ = false;
};

}  // namespace cordon::client
