#include "common/seccomp.h"

#include "common/error.h"
#include "common/text.h"

namespace cordon {

SeccompFilter::SeccompFilter(uint32_t otherwise) : context_(seccomp_init(otherwise)) {
  if (!context_) Fail("cannot make a seccomp filter");
}

SeccompFilter& SeccompFilter::Allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> when) {
  return Add(SCMP_ACT_ALLOW, calls, when);
}

SeccompFilter& SeccompFilter::Refuse(std::string_view calls, int error,
                                     std::initializer_list<scmp_arg_cmp> when) {
  return Add(SCMP_ACT_ERRNO(error), calls, when);
}

SeccompFilter& SeccompFilter::Add(uint32_t action, std::string_view calls,
                                  std::initializer_list<scmp_arg_cmp> when) {
  for (const std::string_view name : Split(calls, ' ')) {
    const int call = seccomp_syscall_resolve_name(std::string(name).c_str());
    const int result = seccomp_rule_add_array(context_.get(), action, call,
                                              static_cast<unsigned>(when.size()), std::data(when));
    if (result < 0) Fail("add {} to a seccomp filter: {}", name, std::strerror(-result));
  }
  return *this;
}

void SeccompFilter::Load() {
  if (const int result = seccomp_load(context_.get()))
    Fail("load a seccomp filter: {}", std::strerror(-result));
}

}  // namespace cordon
