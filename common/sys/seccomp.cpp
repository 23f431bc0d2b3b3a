#include "common/sys/seccomp.h"

#include <sys/stat.h>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {

SeccompFilter::SeccompFilter(uint32_t otherwise) : context_(seccomp_init(otherwise)) {
  if (!context_) Fail("cannot make a seccomp filter");
}

SeccompFilter& SeccompFilter::Allow(std::string_view calls, std::initializer_list<scmp_arg_cmp> when) {
  return Add(SCMP_ACT_ALLOW, calls, when);
}

SeccompFilter& SeccompFilter::Allow(int number) {
  if (const int result = seccomp_rule_add(context_.get(), SCMP_ACT_ALLOW, number, 0))
    Fail(Code::kSystemError, "add call {} to a seccomp filter: {}", number, std::strerror(-result));
  return *this;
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

// A filter cannot tell chmod of a folder from chmod of a file, and work in a setgid folder needs the first.
SeccompFilter& SeccompFilter::AllowPlainModes(bool setgid_chmod) {
  constexpr uint64_t kSetId = S_ISUID | S_ISGID;
  const uint64_t chmod_bits = setgid_chmod ? S_ISUID : kSetId;
  // Said outright, since a filter's default may be ENOSYS, which would mislead whoever reads the error.
  for (const uint64_t bit : {S_ISUID, S_ISGID}) {
    Refuse("creat mknod", EPERM, {ArgumentBits(1, bit, bit)})
        .Refuse("open mknodat", EPERM, {ArgumentBits(2, bit, bit)})
        .Refuse("openat", EPERM, {ArgumentBits(3, bit, bit)});
    if ((chmod_bits & bit) == 0) continue;
    Refuse("chmod fchmod", EPERM, {ArgumentBits(1, bit, bit)})
        .Refuse("fchmodat", EPERM, {ArgumentBits(2, bit, bit)});
  }
  return Allow("chmod fchmod", {ArgumentBits(1, chmod_bits, 0)})
      .Allow("fchmodat", {ArgumentBits(2, chmod_bits, 0)})
      .Allow("creat mknod", {ArgumentBits(1, kSetId, 0)})
      .Allow("open mknodat", {ArgumentBits(2, kSetId, 0)})
      .Allow("openat", {ArgumentBits(3, kSetId, 0)});
}

void SeccompFilter::Load() {
  if (const int result = seccomp_load(context_.get()))
    Fail("load a seccomp filter: {}", std::strerror(-result));
}

}  // namespace cordon
