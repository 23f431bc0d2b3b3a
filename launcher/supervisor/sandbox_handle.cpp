#include "launcher/supervisor/sandbox_handle.h"

#include <dirent.h>
#include <unistd.h>

#include <cstdlib>

#include "common/sys/unix_socket.h"
#include "launcher/shared/statistics.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::seconds kBootLimit{60};

SupervisorHandles TakeHandles(const Supervise& settings, std::vector<Fd> fds) {
  SupervisorHandles handles;
  FdQueue queue(std::move(fds));
  for (Fd* handle : handles.All()) {
    *handle = queue.Take((handle != &handles.trace_listener || settings.traced) &&
                         (handle != &handles.terminal_signals || settings.is_restored) &&
                         (handle != &handles.client || settings.has_client));
  }
  return handles;
}

}  // namespace

SandboxHandle::SandboxHandle(Supervise settings, std::vector<Fd> fds)
    : settings_(std::move(settings)),
      handles_(TakeHandles(settings_, std::move(fds))),
      init_(std::move(handles_.init), "the sandbox", kMaxFromSandbox) {}

void SandboxHandle::AwaitBoot() {
  const auto deadline = After(kBootLimit);
  if (!settings_.is_restored) init_.Post(settings_.handshake);
  if (const Fd listener = std::move(handles_.trace_listener);
      listener && AwaitReadable(std::array{*listener, *handles_.runtime}, deadline) == *listener)
    trace_.Greet(*listener);
  if (settings_.is_restored) return;

  auto answer = init_.Receive(deadline);
  if (!answer) {
    AwaitReadable(*handles_.runtime, After(std::chrono::seconds(1)));
    if (RanOutOfMemory()) Fail(Code::kMemoryLimit, "the sandbox ran out of memory as it started");
    WhyItDied("did not start").Throw();
  }
  init_.Unwrap<Ok>(std::move(answer));
}

std::string SandboxHandle::RuntimesWords() const {
  std::string log(4 * kKiB, '\0');
  log.resize(std::max<ssize_t>(read(*handles_.runtime_log, log.data(), log.size()), 0));
  return std::string(Split(Trim(log), '\n').front().substr(0, 500));
}

Failure SandboxHandle::WhyItDied(std::string_view what_happened) const {
  return {Code::kSandboxFailed, fmt::format("the sandbox {}: {}", what_happened, RuntimesWords())};
}

uint64_t SandboxHandle::CpuMicroseconds() const {
  return Statistic(ReadAgain(*handles_.cpu_statistics, "cpu.stat"), "usage_usec");
}

uint64_t SandboxHandle::MemoryInUse() const {
  return UnreclaimableMemory(ReadAgain(*handles_.memory_statistics, "memory.stat"));
}

bool SandboxHandle::RanOutOfMemory() const {
  return Statistic(ReadAgain(*handles_.memory_events, "the memory events"), "oom_kill") > 0;
}

std::pair<uint64_t, uint64_t> SandboxHandle::Traffic() const {
  std::string table = ReadAgain(*handles_.link_statistics, "the links' statistics");
  const size_t row = table.find(settings_.link + ":");
  if (row == std::string::npos) return {};
  char* next = &table[row + settings_.link.size() + 1];
  std::array<uint64_t, 9> columns{};
  for (uint64_t& column : columns) column = std::strtoull(next, &next, 10);
  return {columns.front(), columns.back()};
}

size_t SandboxHandle::SandboxesOnHost() const { return CountEntries(*handles_.registry, SIZE_MAX); }

Fd ReceiveTerminal(int listener) {
  std::vector<Fd> fds;
  std::array<char, 256> name{};
  ReceiveWithFds(*Accept(listener), name, fds);
  if (fds.empty()) Fail(Code::kSandboxFailed, "the runtime made no terminal");
  return std::move(fds.front());
}

size_t CountEntries(int folder, size_t most) {
  Check(lseek(folder, 0, SEEK_SET), "rewind a folder");
  alignas(dirent64) std::array<char, 1024> buffer{};
  size_t count = 0;
  while (count < most) {
    const ssize_t size = Check(getdents64(folder, buffer.data(), buffer.size()), "list a folder");
    if (size == 0) break;
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&buffer.at(at));
      const std::string_view name = entry->d_name;
      count += name == "." || name == ".." ? 0 : 1;
      at += entry->d_reclen;
    }
  }
  return std::min(count, most);
}

}  // namespace cordon::launcher
