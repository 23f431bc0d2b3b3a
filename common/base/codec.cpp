#include "common/base/codec.h"

namespace cordon::codec {

void RefuseIfSet(std::string_view field, const json::value& value) {
  const bool is_unset = value.is_null() || value == false || value == 0 || value == "" ||
                        value == json::array() || value == json::object();
  if (is_unset) return;
  throw Error(Code::kLaterVersion,
              fmt::format("this version of Cordon cannot enforce `{}`", field.substr(0, 64)),
              {{"field", std::string(field.substr(0, 64))}});
}

}  // namespace cordon::codec
