// The replies that several channels share.
#pragma once

#include <string>
#include <system_error>

#include "common/base/describe.h"
#include "common/base/error.h"

namespace cordon {

struct Ok {};
CORDON_FORMAT(Ok, ("ok", 2))

// An Error on its way to another process. The message gives the cause; the client adds the advice.
struct Failure {
  Code code = Code::kInternal;
  std::string message;
  Facts facts;

  static Failure Of(const std::exception& thrown) {
    if (const auto* error = dynamic_cast<const Error*>(&thrown))
      return {error->code(), error->what(), error->facts()};
    const bool is_system = dynamic_cast<const std::system_error*>(&thrown) != nullptr;
    return {is_system ? Code::kSystemError : Code::kInternal, thrown.what()};
  }
  [[noreturn]] void Throw() const { throw Error(code, message, facts); }
};
CORDON_FORMAT(Failure, ("failure", 2), code, message, facts)

struct TextReply {
  std::string text;
};
CORDON_FORMAT(TextReply, ("text", 2), text)

}  // namespace cordon
