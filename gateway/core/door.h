#pragma once

#include "common/http/exchange.h"

namespace cordon::gateway {

// A way out of the sandbox, with the rules for it.
class Door : Immovable {
 public:
  virtual ~Door() = default;

  // `path` is what follows the door's own prefix. Throws only if the connection must be closed.
  virtual Task<> Serve(Exchange& exchange, std::string_view path) = 0;
  // Whether the request is meant for this door, and not for another that has the same host.
  virtual bool Recognizes(const Request& /*request*/) const { return true; }
  // Called when the run ends.
  virtual Task<> Close() = 0;
};

}  // namespace cordon::gateway
