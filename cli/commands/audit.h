#pragma once

#include <string>

#include "common/base/json.h"
#include "common/sys/fd.h"

namespace cordon::cli {

// `run` may be the path of a record instead.
Fd OpenRecord(const std::string& run);

// One line of a record, for a person.
std::string DescribeEvent(const json::value& line);

}  // namespace cordon::cli
