#pragma once

#include "common/base/error.h"
#include "common/llm/dialect.h"

namespace cordon::llm {

inline constexpr std::string_view kStorage = "storage";
inline constexpr std::string_view kUrlSources = "url_sources";

// A body that the provider might read differently from us, or that we cannot read at all.
class BadRequest : public Error {
 public:
  using Error::Error;
};

// Finds every model and feature that a request names, however deep. `model` is the path's, if it has one.
// Throws BadRequest.
Call Inspect(const Dialect& dialect, std::string_view model, const json::value& body);

// The feature that allows a field or a header that is not listed.
std::string FeatureFor(std::string_view name);

// For dialects' own files. The first two throw for a value of another type, which some servers would convert.
std::optional<uint64_t> StrictCount(const json::value& value, std::string_view name, uint64_t least = 1);
std::optional<bool> StrictFlag(const json::value& object, std::string_view key);
// The key as `object` spells it, in snake_case or in camelCase.
std::string SpellingOf(const json::value& object, std::string_view key);
const json::value& EitherField(const json::value& object, std::string_view key);
// A copy of `object` with one field set.
json::object With(const json::value& object, std::string_view key, json::value value);
void AddImage(std::string_view encoded, Call& call);
bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names);

}  // namespace cordon::llm
