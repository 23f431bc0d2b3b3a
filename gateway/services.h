#pragma once

#include "common/http/dialer.h"
#include "gateway/journal.h"
#include "gateway/memory.h"
#include "gateway/push_grants.h"

namespace cordon::gateway {

// What every door uses.
struct Services {
  Journal journal;
  Dialer dialer;
  Memory memory;
  PushGrants push_grants;
};

}  // namespace cordon::gateway
