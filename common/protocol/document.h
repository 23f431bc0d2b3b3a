// The envelope of every message and stored JSON file: {"type": NAME, "version": N, "body": {FIELDS}}.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/base/codec.h"

namespace cordon {

// Release 0.1 wrote [NAME, {FIELDS}], with other names. Its runs outlive an upgrade, and its files are kept.
enum class Framing : uint8_t { kCurrent, kVersion1 };
constexpr auto NamesOf(Framing /*tag*/) { return std::array{"current", "version_1"}; }

template <class T>
inline constexpr Format kFormatOf = FormatOf(static_cast<const T*>(nullptr));

struct Document {
  std::string type;
  uint64_t version = 0;
  json::value body;
  Framing framing = Framing::kCurrent;

  template <class T>
  static Document Of(const T& value, Framing framing = Framing::kCurrent) {
    return {std::string(kFormatOf<T>.name), kFormatOf<T>.version, Encode(value), framing};
  }
  static Document Parse(std::string_view bytes);

  std::string Serialize() &&;

  template <class T>
  bool Is() const {
    return type == kFormatOf<T>.name;
  }

  // Throws if it is of another type, or of a later version.
  template <class T>
  T As() const {
    T value{};
    Read(kFormatOf<T>, [&](UnknownFields unknown) { DecodeInto(value, body, unknown); });
    return value;
  }

 private:
  void Read(const Format& format, const std::function<void(UnknownFields)>& decode) const;
};

template <class T>
std::string Serialized(const T& value) {
  return Document::Of(value).Serialize();
}

template <class T>
T Deserialized(std::string_view bytes) {
  return Document::Parse(bytes).As<T>();
}

}  // namespace cordon
