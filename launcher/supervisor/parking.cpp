#include "launcher/supervisor/parking.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include "launcher/host/registry.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::milliseconds kAwakeFor{1000};
constexpr std::chrono::milliseconds kFrozenFor{950};
constexpr std::chrono::milliseconds kGlance{12};
// Microseconds of CPU, above what gVisor itself takes in that time.
constexpr uint64_t kBusyAwake = 50'000;
constexpr uint64_t kBusyGlancing = 3'000;

}  // namespace

std::array<int, 2> Parking::Wakers() const {
  if (!IsParked()) return {-1, -1};
  return {*tap_, input_was_quiet_ ? *input_ : -1};
}

void Parking::Enter(State state, std::chrono::milliseconds time) {
  if (state != State::kFrozen) cpu_before_ = sandbox_->CpuMicroseconds();
  if ((state == State::kFrozen) != (state_ == State::kFrozen)) sandbox_->Freeze(state == State::kFrozen);
  state_ = state;
  next_step_ = Clock::now() + time;
}

void Parking::Wake() { Enter(State::kAwake, kAwakeFor); }

bool Parking::HadTraffic() {
  if (!tap_) {
    tap_ = Fd(Check(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), "watch the run's link"));
    const int least = 1;  // One packet is enough to tell.
    setsockopt(*tap_, SOL_SOCKET, SO_RCVBUF, &least, sizeof least);
    const sockaddr_ll link{AF_PACKET, htons(ETH_P_ALL), static_cast<int>(link_index_)};
    Check(bind(*tap_, reinterpret_cast<const sockaddr*>(&link), sizeof link), "watch the run's link");
  }
  int packets = 0;
  while (packets < 64 && recv(*tap_, nullptr, 0, MSG_DONTWAIT) >= 0) ++packets;
  return packets > 0;
}

void Parking::Step(bool may_park) {
  const uint64_t most = context_->config.park_above.value_or(8 * sysconf(_SC_NPROCESSORS_ONLN));
  if (!may_park || CountSandboxes(context_->instance) <= most) {
    Wake();
  } else if (state_ == State::kFrozen) {
    Enter(State::kGlancing, kGlance);
  } else {
    const bool is_busy =
        sandbox_->CpuMicroseconds() - cpu_before_ > (state_ == State::kAwake ? kBusyAwake : kBusyGlancing);
    input_was_quiet_ = input_ && !AwaitReadable(*input_, Clock::now());
    is_busy || HadTraffic() ? Wake() : Enter(State::kFrozen, kFrozenFor);
  }
}

}  // namespace cordon::launcher
