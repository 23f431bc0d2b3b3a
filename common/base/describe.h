#pragma once

#include <cstdint>
#include <string_view>

#include <boost/describe/class.hpp>

namespace cordon {

// How a message or a stored file is known to other processes and to later releases. A field may be added
// without a new version, as an absent field takes its default.
struct Format {
  std::string_view name;
  uint64_t version;
  bool restricts = false;  // An unknown field could be a restriction, so one that is set is refused.
};

}  // namespace cordon

// Lists a struct's fields, after its definition, so that codec.h can write and read it. The fields' names
// are part of the format.
#define CORDON_FIELDS(Struct, ...) BOOST_DESCRIBE_STRUCT(Struct, (), (__VA_ARGS__))

// The same for a whole message or file: CORDON_FORMAT(Lease, ("lease", 2), link, owner)
#define CORDON_FORMAT(Struct, format, ...)                                                       \
  constexpr ::cordon::Format FormatOf(const Struct* /*tag*/) { return ::cordon::Format format; } \
  CORDON_FIELDS(Struct, __VA_ARGS__)
