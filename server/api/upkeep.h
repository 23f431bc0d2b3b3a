#pragma once

#include "server/api/service.h"

namespace cordon::server {

// All that a server does unasked, until it is cancelled.
Task<> KeepUp(Service& service);

}  // namespace cordon::server
