#pragma once

#include <functional>
#include <string_view>

#include "client/workspace/folder.h"
#include "common/stored/changes.h"

namespace cordon::client {

// Reads a list of changes of any version. Versions 1 and 2 have no base and no checksums, only a stamp of
// each file as the run's end found it. So the folder stands in for the base where a file still has its stamp,
// and any other file is contested.
Changes ReadChanges(std::string_view list, int contents,
                    const std::function<std::optional<Folder>(const std::string&)>& open_folder);

}  // namespace cordon::client
