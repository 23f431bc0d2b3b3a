#include "common/policy/git_names.h"

#include <algorithm>
#include <cstring>

#include "common/base/text.h"

namespace cordon {

bool IsValidRef(std::string_view ref) {
  const auto is_bad_byte = [](unsigned char c) {
    return c <= ' ' || c == 0x7f || std::strchr("~^:?*[\\", c);
  };
  const auto is_bad_part = [](std::string_view part) {
    return part.empty() || part.starts_with('.') || part.ends_with(".lock");
  };
  return ref.starts_with("refs/") && ref.size() <= 1024 && !ref.ends_with('.') && !ref.contains("..") &&
         !ref.contains("@{") && std::ranges::none_of(ref, is_bad_byte) &&
         std::ranges::none_of(Split(ref, '/'), is_bad_part);
}

}  // namespace cordon
