#pragma once

#include <string>
#include <vector>

#include "client/workspace/survey.h"

namespace cordon::client {

// What a new layer must have in one folder. A stamp with a mode of 0 removes the name from the layers below.
struct FolderUpdate {
  std::string path;
  uint32_t mode = 0;
  std::vector<std::pair<std::string, Stamp>> entries;
};

// Copies them from `source` into the empty folder `target`, with reflinks where the file system has those. A
// folder's update comes before the updates of what it holds. Returns the bytes that the copies take.
uint64_t WriteLayer(const Environment& environment, const Folder& source, const Folder& target,
                    const std::vector<FolderUpdate>& updates, const Covers& covers);

}  // namespace cordon::client
