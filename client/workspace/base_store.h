#pragma once

#include <vector>

#include "client/workspace/project.h"
#include "client/workspace/survey.h"

namespace cordon::client {

struct StoredBase {
  std::vector<Layer> layers;  // The newest first.
  bool is_new = false;        // Then an older layer may no longer be needed.
};

// Returns layers that together show the surveyed folder. It reuses the project's own, and adds one for what
// has changed since. A layer is never changed, so runs can share it. The caller holds the project's lock.
StoredBase StoreBase(const Environment& environment, const Project& project, const Folder& top,
                     const Survey& survey, const Covers& covers);

}  // namespace cordon::client
