#pragma once

#include "client/workspace/kept_changes.h"

namespace cordon::client {

// Makes the changes in the workspace. Returns false if some paths were left alone, as the user had changed
// them meanwhile. It blocks.
bool Apply(KeptChanges kept);

}  // namespace cordon::client
