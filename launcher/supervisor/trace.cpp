#include "launcher/supervisor/trace.h"

#include <cstring>

#include <climits>
#include <protozero/pbf_reader.hpp>

#include "common/base/error.h"
#include "common/sys/unix_socket.h"
#include "launcher/shared/watched_calls.h"

namespace cordon::launcher {
namespace {

// From gVisor's pkg/sentry/seccheck/points.
constexpr uint16_t kExecMessage = 3;
constexpr uint16_t kCallMessage = 6;
constexpr uint16_t kOpenMessage = 7;

// The first few fields of a protocol buffer, by their numbers.
struct Fields {
  std::array<std::string_view, 10> text;
  std::array<uint64_t, 10> number{};

  explicit Fields(std::string_view message) {
    try {
      Read({message.data(), message.size()});
    } catch (const protozero::exception&) {
      return;  // A long message is cut off when it is received, after the fields that we need.
    }
  }

  void Read(protozero::pbf_reader reader) {
    while (reader.next()) {
      const size_t tag = reader.tag();
      if (tag < text.size() && reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const auto view = reader.get_view();
        text.at(tag) = {view.data(), view.size()};
      } else if (tag < number.size() && reader.wire_type() == protozero::pbf_wire_type::varint) {
        number.at(tag) = reader.get_uint64();
      } else {
        reader.skip();
      }
    }
  }
};

std::optional<TraceEvent> CallEvent(const Fields& call, std::string program) {
  const auto name = WatchedCalls().find(call.number[4]);
  if (name == WatchedCalls().end()) return std::nullopt;
  const auto is_on_other_than_init = [&](std::string_view debugging_call, size_t pid_argument) {
    return name->second == debugging_call && static_cast<uint32_t>(call.number.at(5 + pid_argument)) != 1;
  };
  return TraceEvent{"call", std::string(name->second), std::move(program),
                    is_on_other_than_init("ptrace", 1) || is_on_other_than_init("process_vm_writev", 0)};
}

}  // namespace

std::optional<TraceEvent> ParseTracePoint(std::string_view message, uint32_t& lost) {
  struct {
    uint16_t size;
    uint16_t type;
    uint32_t lost;
  } header{};
  if (message.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, message.data(), sizeof header);
  lost = header.lost;

  const Fields point(message.substr(std::min<size_t>(header.size, message.size())));
  const Fields context(point.text[1]);
  std::string program(context.text[9].substr(0, 64));
  if (header.type == kExecMessage) return TraceEvent{"exec", std::string(point.text[2]), std::move(program)};
  if (header.type == kCallMessage) return CallEvent(point, std::move(program));
  if (header.type != kOpenMessage) return std::nullopt;

  const std::string_view folder = point.text[5].empty() ? context.text[8] : point.text[5];
  const std::string_view name = point.text[6];
  std::string path = name.starts_with('/') ? std::string(name) : fmt::format("{}/{}", folder, name);
  if (path.contains("/.") || path.contains("//")) path = fs::path(path).lexically_normal();
  return TraceEvent{"open", std::move(path), std::move(program)};
}

void Trace::Greet(int listener) {
  socket_ = Accept(listener);
  send(*socket_, "\x08\x01", 2, MSG_NOSIGNAL | MSG_DONTWAIT);  // Handshake{version: 1}
}

std::vector<TraceEvent> Trace::Take() {
  std::vector<TraceEvent> events;
  // What we read comes first in a message, and the rest is cut off.
  std::array<char, 3 * size_t{PATH_MAX}> buffer;
  for (int count = 0; socket_ && count < 1024; ++count) {
    const ssize_t size = recv(*socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) break;
    if (size <= 0) socket_ = {};
    const uint32_t lost_before = lost_;
    auto event = ParseTracePoint({buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, lost_);
    if (lost_ != lost_before) events.push_back({"lost", Count(lost_ - lost_before, "event")});
    if (event) events.push_back(std::move(*event));
  }
  return events;
}

}  // namespace cordon::launcher
