#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <seccomp.h>

#include "common/base/owned.h"

namespace cordon {

// Holds when `(argument & mask) == value`.
constexpr scmp_arg_cmp ArgumentBits(unsigned index, uint64_t mask, uint64_t value) {
  return {index, SCMP_CMP_MASKED_EQ, mask, value};
}

// A system call filter. Calls are named in one string, with spaces between them.
class SeccompFilter {
 public:
  // `otherwise` is one of libseccomp's SCMP_ACT_ values.
  explicit SeccompFilter(uint32_t otherwise);

  SeccompFilter& Allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> when = {});
  // For a call that is newer than libseccomp.
  SeccompFilter& Allow(int number);
  SeccompFilter& Refuse(std::string_view calls, int error, std::initializer_list<scmp_arg_cmp> when = {});
  // Allows the calls that set a file's mode, unless it has a setuid bit or, if so told, a setgid bit.
  SeccompFilter& AllowPlainModes(bool setgid_chmod);

  // Binds this thread and all that it starts, and sets no_new_privs.
  void Load();

 private:
  SeccompFilter& Add(uint32_t action, std::string_view calls, std::initializer_list<scmp_arg_cmp> when);

  Owned<void, seccomp_release> context_;
};

}  // namespace cordon
