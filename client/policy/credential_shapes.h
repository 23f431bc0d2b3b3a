#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace cordon::client {

// The built-in shapes of credentials, and the user's own patterns. Throws if one is not RE2.
class CredentialShapes {
 public:
  explicit CredentialShapes(const std::vector<std::string>& patterns);

  // Overwrites in `masked` what it finds in `text`, and returns whether there was any.
  bool Mask(std::string_view text, std::string& masked) const;

 private:
  std::vector<std::shared_ptr<re2::RE2>> shapes_;
};

}  // namespace cordon::client
