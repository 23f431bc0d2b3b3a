// Structs to and from JSON, by their CORDON_FIELDS.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>

#include <boost/describe/members.hpp>
#include <boost/json/value.hpp>
#include <boost/mp11/algorithm.hpp>

#include "common/base/describe.h"
#include "common/base/error.h"
#include "common/base/json.h"

namespace cordon {

enum class UnknownFields : uint8_t { kIgnored, kRefusedIfSet };

namespace codec {

template <class T>
using Fields = boost::describe::describe_members<T, boost::describe::mod_public>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept Map = requires { typename T::mapped_type; };

// In one list of a message that restricts. Every such list has a lower limit of its own.
inline constexpr size_t kMostStructs = 50'000;

// Throws unless the value is null, false, zero or empty.
void RefuseIfSet(std::string_view field, const json::value& value);

}  // namespace codec

template <class T>
json::value Encode(const T& from) {
  if constexpr (std::is_enum_v<T>) {
    return NameOf(from);
  } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    return json::value(from);
  } else if constexpr (codec::Optional<T>) {
    return from ? Encode(*from) : json::value();
  } else if constexpr (codec::Map<T>) {
    json::object entries(from.size());
    for (const auto& [key, item] : from) entries.emplace(key, Encode(item));
    return entries;
  } else if constexpr (std::ranges::range<T>) {
    json::array items;
    items.reserve(from.size());
    for (const auto& item : from) items.push_back(Encode(item));
    return items;
  } else {
    json::object fields(boost::mp11::mp_size<codec::Fields<T>>::value);
    boost::mp11::mp_for_each<codec::Fields<T>>(
        [&](auto field) { fields.emplace(field.name, Encode(from.*field.pointer)); });
    return fields;
  }
}

template <class T>
void DecodeInto(T& to, const json::value& from, UnknownFields unknown);

namespace codec {

template <class Enum>
Enum DecodeEnum(std::string_view name) {
  const auto names = NamesOf(Enum());
  for (size_t index = 0; index < names.size(); ++index) {
    if (name == names[index]) return static_cast<Enum>(index);
  }
  // A failure with a later version's code is still a failure.
  if constexpr (std::same_as<Enum, Code>) return Code::kInternal;
  Fail(Code::kLaterVersion, "this version of Cordon does not know \"{}\"", name.substr(0, 64));
}

template <class Struct>
void DecodeFields(Struct& to, const json::object& from, UnknownFields unknown) {
  for (const auto& entry : from) {
    bool is_known = false;
    boost::mp11::mp_for_each<Fields<Struct>>([&](auto field) {
      if (is_known || entry.key() != field.name) return;
      is_known = true;
      DecodeInto(to.*field.pointer, entry.value(), unknown);
    });
    if (!is_known && unknown == UnknownFields::kRefusedIfSet) RefuseIfSet(entry.key(), entry.value());
  }
}

}  // namespace codec

// An absent field keeps its value. A value of the wrong type or range throws.
template <class T>
void DecodeInto(T& to, const json::value& from, UnknownFields unknown) {
  if constexpr (std::is_enum_v<T>) {
    to = codec::DecodeEnum<T>(from.as_string());
  } else if constexpr (std::same_as<T, bool>) {
    to = from.as_bool();
  } else if constexpr (std::is_arithmetic_v<T>) {
    to = from.to_number<T>();
  } else if constexpr (std::same_as<T, std::string>) {
    to = std::string_view(from.as_string());
  } else if constexpr (codec::Optional<T>) {
    from.is_null() ? to.reset() : DecodeInto(to.emplace(), from, unknown);
  } else if constexpr (codec::Map<T>) {
    to.clear();
    for (const auto& entry : from.as_object()) DecodeInto(to[entry.key()], entry.value(), unknown);
  } else if constexpr (requires { to.emplace_back(); }) {
    // An empty object of three bytes can stand for a large struct.
    if (unknown == UnknownFields::kRefusedIfSet && std::is_aggregate_v<typename T::value_type> &&
        from.as_array().size() > codec::kMostStructs)
      Fail("a list has more than {} entries", codec::kMostStructs);
    to.clear();
    for (const json::value& item : from.as_array()) DecodeInto(to.emplace_back(), item, unknown);
  } else if constexpr (std::ranges::range<T>) {
    for (size_t index = 0; index < to.size(); ++index) DecodeInto(to[index], from.at(index), unknown);
  } else {
    codec::DecodeFields(to, from.as_object(), unknown);
  }
}

template <class T>
T Decode(const json::value& from, UnknownFields unknown = UnknownFields::kIgnored) {
  T to{};
  DecodeInto(to, from, unknown);
  return to;
}

}  // namespace cordon
