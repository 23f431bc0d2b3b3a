#pragma once

#include "common/http/dialer.h"
#include "gateway/core/journal.h"
#include "gateway/core/memory.h"
#include "gateway/core/push_grants.h"

namespace cordon::gateway {

// What every door uses.
struct Services {
  Journal journal;
  Dialer dialer;
  Memory memory;
  PushGrants push_grants;
};

}  // namespace cordon::gateway
