#pragma once

#include <cstdint>
#include <string>

namespace cordon::gateway {

// What a client's first bytes say about where it is going.
struct Hello {
  enum class Kind : uint8_t { kIncomplete, kTls, kHttp, kHttp2, kSsh, kOther, kMalformed };

  Kind kind = Kind::kIncomplete;
  std::string server_name;  // The TLS SNI, if there is one.
};

Hello ReadHello(std::string_view bytes);

}  // namespace cordon::gateway
