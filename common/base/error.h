#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace cordon {

// X(constant, the name in messages, reports and --json). The manual's troubleshooting page lists them all.
#define CORDON_ERROR_CODES(X)                                                                              \
  X(kInternal, "internal")                      /* A fault in Cordon, or a code of a later version. */     \
  X(kInvalidInput, "invalid_input")             /* An argument, a file or a request is wrong. */           \
  X(kSystemError, "system_error")               /* A system call failed. */                                \
  X(kNotFound, "not_found")                     /* No such run, image, grant or program. */                \
  X(kPermissionDenied, "permission_denied")     /* The caller may not do this. */                          \
  X(kNameInUse, "name_in_use")                  /* A live run has the name. */                             \
  X(kPortInUse, "port_in_use")                  /* A port cannot be published. */                          \
  X(kRunIsLive, "run_is_live")                  /* The request needs an ended run. */                      \
  X(kSecretUnavailable, "secret_unavailable")   /* A secret cannot be read or minted. */                   \
  X(kToolFailed, "tool_failed")                 /* git, skopeo or another of the caller's tools failed. */ \
  X(kConnectionFailed, "connection_failed")     /* A network connection failed or broke. */                \
  X(kRefused, "refused")                        /* The gateway refused a request. */                       \
  X(kLaterVersion, "later_version")             /* A later Cordon wrote the file or the message. */        \
  X(kDamaged, "damaged")                        /* Kept changes or their base fail a checksum. */          \
  X(kConflict, "conflict")                      /* Your own changes are in the way. */                     \
  X(kProtocolError, "protocol_error")           /* A peer sent what it may not. */                         \
  X(kPeerGone, "peer_gone")                     /* A part of Cordon stopped. */                            \
  X(kNoAnswer, "no_answer")                     /* A part of Cordon missed its deadline. */                \
  X(kDaemonsDown, "daemons_down")               /* The daemons are not running. */                         \
  X(kUnsupportedHost, "unsupported_host")       /* The host lacks something that Cordon needs. */          \
  X(kRuntimeNotOffered, "runtime_not_offered")  /* The administrator has not listed the runtime. */        \
  X(kUnshareableFolder, "unshareable_folder")   /* A folder cannot be mounted in a sandbox. */             \
  X(kPoolExhausted, "pool_exhausted")           /* No subnet is free. */                                   \
  X(kGatewayUnreachable, "gateway_unreachable") /* The sandbox's probe of its gateway failed. */           \
  X(kSandboxFailed, "sandbox_failed")           /* The runtime did not boot, or died. */                   \
  X(kPromiseBroken, "promise_broken")           /* A check of `cordon verify` failed. */                   \
  X(kCeilingReached, "ceiling_reached")         /* One of the administrator's ceilings for a user. */      \
  X(kCannotSave, "cannot_save")                 /* A live run's memory was not saved, and it goes on. */   \
  X(kCannotRestore, "cannot_restore")           /* Saved memory does not suit this host or policy. */      \
  X(kTimeLimit, "time_limit")                   /* This and the rest are why a run was ended. */           \
  X(kMemoryLimit, "memory_limit")                                                                          \
  X(kDiskLimit, "disk_limit")                                                                              \
  X(kOutputLimit, "output_limit")                                                                          \
  X(kOutputFilter, "output_filter")                                                                        \
  X(kAlarm, "alarm")                                                                                       \
  X(kTripwire, "tripwire")                                                                                 \
  X(kPaused, "paused")                                                                                     \
  X(kKilled, "killed")

#define CORDON_CODE_CONSTANT(constant, name) constant,
#define CORDON_CODE_NAME(constant, name) name,
enum class Code : uint8_t { CORDON_ERROR_CODES(CORDON_CODE_CONSTANT) };
constexpr auto NamesOf(Code /*tag*/) { return std::array{CORDON_ERROR_CODES(CORDON_CODE_NAME)}; }
#undef CORDON_CODE_CONSTANT
#undef CORDON_CODE_NAME

// The name of an enumerator whose enum has a NamesOf.
template <class Enum>
constexpr const char* NameOf(Enum value) {
  return NamesOf(value).at(static_cast<size_t>(value));
}

// What a program needs to act on a failure, such as the ceiling that was reached.
using Facts = std::map<std::string, std::string>;

// Programs branch on the code and the facts. The message is for people, and names the step and the cause.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : Error(Code::kInvalidInput, message) {}
  Error(Code code, const std::string& message, Facts facts = {})
      : std::runtime_error(message), code_(code), facts_(std::move(facts)) {}

  Code code() const { return code_; }
  const Facts& facts() const { return facts_; }

 private:
  Code code_;
  Facts facts_;
};

template <class... Args>
[[noreturn]] void Fail(Code code, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(code, fmt::format(message, std::forward<Args>(args)...));
}

// Without a code, the input is at fault.
template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

// Returns a system call's result, or throws "<step>: <errno's text>" with the fact `errno`, such as ENOSPC.
template <class Result, class... Args>
Result Check(Result result, fmt::format_string<Args...> step, Args&&... args) {
  if (result >= 0) return result;
  const int cause = errno;
  const char* name = strerrorname_np(cause);
  throw Error(Code::kSystemError,
              fmt::format(step, std::forward<Args>(args)...) + ": " + std::strerror(cause),
              {{"errno", name ? name : ""}});
}

// For destructors and clean-up, where one failed step must not stop the next.
template <class Step>
void BestEffort(const Step& step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cordon: %s\n", error.what());
  }
}

}  // namespace cordon
