#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/policy/credential_shapes.h"
#include "common/base/json.h"

namespace cordon::client {

// Takes the credentials out of what is brought. One that a door can swap becomes its placeholder.
class Scrubber {
 public:
  // Placeholders, by their secrets.
  explicit Scrubber(std::map<std::string, std::string> placeholders)
      : placeholders_(std::move(placeholders)) {}

  // In a table of variables or headers, a value stays only if it is plainly no credential. Elsewhere it goes
  // if it looks like one, or is named like one.
  void ScrubSettings(json::value& value, bool is_sensitive = false);
  std::string ScrubCommand(const std::string& text);
  // For prose and scripts, where only the known shapes can be told.
  std::string ScrubText(std::string text);

  size_t withheld() const { return withheld_; }

 private:
  std::string WithPlaceholders(std::string text) const;
  std::string ScrubWord(std::string_view word, std::string_view previous);
  bool IsPlain(std::string_view word) const;
  std::string Withhold();

  std::map<std::string, std::string> placeholders_;
  std::optional<CredentialShapes> shapes_;  // Made when first needed, as that takes a millisecond.
  size_t withheld_ = 0;
};

}  // namespace cordon::client
