#pragma once

#include <string_view>

namespace cordon {

// A whole name below refs/, by the rules of git-check-ref-format.
bool IsValidRef(std::string_view ref);

}  // namespace cordon
