#pragma once

#include "common/base/error.h"
#include "common/llm/provider.h"

namespace cordon::llm {

inline constexpr std::string_view kStorage = "storage";
inline constexpr std::string_view kUrlSources = "url_sources";

// A body that the provider might read differently from us, or that we cannot read at all.
class BadRequest : public Error {
 public:
  using Error::Error;
};

// Finds every model and feature that a request names, however deep. Throws BadRequest.
Call Inspect(const Provider& provider, const Endpoint& endpoint, const json::value& body);

// For providers' own files. The first two throw for a value of another type, which some servers would
// convert.
std::optional<uint64_t> StrictCount(const json::value& object, std::string_view key);
std::optional<bool> StrictFlag(const json::value& object, std::string_view key);
void AddImage(std::string_view encoded, Call& call);
bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names);

}  // namespace cordon::llm
