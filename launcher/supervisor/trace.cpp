#include "launcher/supervisor/trace.h"

#include <sys/mount.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <map>

#include <climits>
#include <seccomp.h>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/host/daemon.h"
#include "common/policy/policy.h"

namespace cordon::launcher {
namespace {

// From gVisor's pkg/sentry/seccheck/points.
constexpr uint16_t kExecMessage = 3;
constexpr uint16_t kCallMessage = 6;
constexpr uint16_t kOpenMessage = 7;

const std::map<uint64_t, std::string_view>& PrivilegedCalls() {
  static const auto kCalls = [] {
    std::map<uint64_t, std::string_view> calls;
    for (const auto name : Split(kWatchedCalls, ' '))
      calls[seccomp_syscall_resolve_name(std::string(name).c_str())] = name;
    return calls;
  }();
  return kCalls;
}

uint64_t TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// One field of a protocol buffer that has only numbers and strings, as its bytes. Empty if it is not there.
std::string_view ProtoField(std::string_view message, uint64_t number) {
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(message);
    std::string_view value = message;
    const uint64_t size = TakeVarint(message);
    if (tag % 8 == 2) {
      value = message.substr(0, size);
      message.remove_prefix(value.size());
    }
    if (tag / 8 == number) return value;
  }
  return {};
}

json::object Point(std::string_view name, json::array context, json::array optional = {}) {
  return {{"name", name}, {"context_fields", std::move(context)}, {"optional_fields", std::move(optional)}};
}

}  // namespace

std::optional<Act> ParseTracePoint(std::string_view message, uint32_t& lost) {
  struct {
    uint16_t size;
    uint16_t type;
    uint32_t lost;
  } header{};
  if (message.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, message.data(), sizeof header);
  lost = header.lost;
  message.remove_prefix(std::min<size_t>(header.size, message.size()));
  const std::string_view context = ProtoField(message, 1);
  Act act{.program = std::string(ProtoField(context, 9).substr(0, 64))};
  if (header.type == kExecMessage) return Act{"exec", std::string(ProtoField(message, 2)), act.program};
  if (header.type == kOpenMessage) {
    const std::string_view folder =
        ProtoField(message, 5).empty() ? ProtoField(context, 8) : ProtoField(message, 5);
    const std::string_view name = ProtoField(message, 6);
    std::string path = name.starts_with('/') ? std::string(name) : fmt::format("{}/{}", folder, name);
    if (path.contains("/.") || path.contains("//")) path = fs::path(path).lexically_normal();
    return Act{"open", std::move(path), act.program};
  }
  std::string_view number = ProtoField(message, 4);
  const auto call = PrivilegedCalls().find(TakeVarint(number));
  if (header.type != kCallMessage || call == PrivilegedCalls().end()) return std::nullopt;
  return Act{"call", std::string(call->second), act.program};
}

Trace::Trace(const Stage& stage) : listener_(Listen(stage / "trace.sock", std::nullopt, SOCK_SEQPACKET)) {
  json::array points;
  points.push_back(Point("sentry/execve", {"process_name"}));
  points.push_back(Point("syscall/open/enter", {"cwd", "process_name"}));
  points.push_back(Point("syscall/openat/enter", {"cwd", "process_name"}, {"fd_path"}));
  for (const auto& [number, name] : PrivilegedCalls())
    points.push_back(Point(fmt::format("syscall/sysno/{}/enter", number), {"process_name"}));
  // With so many retries, a program that outruns us waits, and cannot hide an act in a flood.
  const json::object sink = {{"name", "remote"},
                             {"config",
                              {{"endpoint", fmt::format("{}/trace.sock", Stage::kInRuntime)},
                               {"retries", 10'000},
                               {"backoff_max", "1ms"}}}};
  json::object session = {{"name", "Default"}, {"points", std::move(points)}};
  session["sinks"].emplace_array().emplace_back(sink);
  WriteFile(stage / "trace.json", ToJson(json::object{{"trace_session", std::move(session)}}));
}

void Trace::Greet(int runtime, Clock::time_point deadline) {
  if (AwaitReadable(std::array{*listener_, runtime}, deadline) != *listener_) return;
  socket_ = Accept(*std::exchange(listener_, {}));
  send(*socket_, "\x08\x01", 2, MSG_NOSIGNAL);  // Handshake{version: 1}
}

std::vector<Act> Trace::Take() {
  std::vector<Act> acts;
  // What we read comes first in a message, and the rest is cut off.
  std::array<char, 3 * size_t{PATH_MAX}> buffer;
  for (int count = 0; socket_ && count < 1024; ++count) {
    const ssize_t size = recv(*socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) break;
    if (size <= 0) socket_ = {};
    const uint32_t lost_before = lost_;
    auto act = ParseTracePoint({buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, lost_);
    if (lost_ != lost_before) acts.push_back({"lost", Count(lost_ - lost_before, "event")});
    if (act) acts.push_back(std::move(*act));
  }
  return acts;
}

}  // namespace cordon::launcher
