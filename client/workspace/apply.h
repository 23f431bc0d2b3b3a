#pragma once

#include "client/workspace/kept_changes.h"

namespace cordon::client {

// `cordon apply`. Returns false if some paths were left alone, as the user had changed them meanwhile.
bool Apply(KeptChanges kept);

}  // namespace cordon::client
