#include "launcher/daemon/warm_pool.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "common/sys/unix_socket.h"

namespace cordon::launcher {
namespace {

// Booting takes a processor, so the run that has just come gets a head start.
constexpr std::chrono::milliseconds kRefillDelay{50};
constexpr std::chrono::milliseconds kRefillDelayAfterRestore{500};  // That takes far longer than a start.
// While runs come faster than sandboxes boot, one that is booted for later only slows those that wait now.
constexpr std::chrono::seconds kLullBeforeGrowth{1};
constexpr std::chrono::seconds kRetryDelay{10};
constexpr std::chrono::minutes kReviewInterval{5};
constexpr size_t kLargestBlueprint = 32 * kKiB;

size_t BootsAtOnce() { return std::max(sysconf(_SC_NPROCESSORS_ONLN) / 2, 1L); }

}  // namespace

size_t WarmPool::Kind::Ready() const { return std::ranges::count_if(standbys, &Standby::booted); }

WarmPool::WarmPool(const Config& config, StartStandby start)
    : max_total_(config.WarmMax()), start_(std::move(start)), next_review_(After(kReviewInterval)) {
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  misses_ = Fd(ends[0]);
  misses_to_send_ = Fd(ends[1]);
  if (config.warm > 0 && std::ranges::count(config.runtimes, SandboxSpec().runtime) > 0)
    kinds_.push_back({.name = Blueprint().KindName(), .minimum = config.warm, .wanted = config.warm});
}

void WarmPool::Watch(Poller& poller) {
  EndSurplus();
  for (auto kind = kinds_.begin(); kind != kinds_.end(); ++kind) {
    for (auto standby = kind->standbys.begin(); standby != kind->standbys.end(); ++standby)
      poller.OnReadable(*standby->socket, [this, kind, standby] { HearFrom(kind, standby); });
  }
  poller.OnReadable(*misses_, [this] { TakeMiss(); });
  poller.At(next_review_, [this] { Review(); });
  WatchForRefill(poller);
}

void WarmPool::GiveHeadStart(Kind& used) {
  next_boot_ = After(kRefillDelay);
  if (used.blueprint.spec.StartsEmpty())
    used.next_boot = std::max(used.next_boot, After(kRefillDelayAfterRestore));
}

void WarmPool::TakeMiss() {
  std::string text(kLargestBlueprint, '\0');
  std::vector<Fd> fds;
  text.resize(Check(ReceiveWithFds(*misses_, text, fds), "hear of a cold start"));
  auto blueprint = Deserialized<Blueprint>(text);
  blueprint.descriptors = std::move(fds);
  const std::string name = blueprint.KindName();
  auto kind = std::ranges::find(kinds_, name, &Kind::name);
  if (kind == kinds_.end()) kind = kinds_.insert(kind, {name, std::move(blueprint)});
  kinds_.splice(kinds_.begin(), kinds_, kind);
  ++kind->wanted;
  kind->fewest_ready = 0;
  GiveHeadStart(*kind);
  next_growth_ = After(kLullBeforeGrowth);

  size_t wanted = 0;
  for (const Kind& each : kinds_) wanted += each.wanted;
  if (wanted <= max_total_) return;
  // The kind that has the most beyond its minimum gives way, so that one user's burst leaves others a
  // sandbox. Among equals, it is the one that was used longest ago.
  --std::ranges::max_element(std::views::reverse(kinds_), {}, [](const Kind& each) {
      return each.wanted - each.minimum;
    })->wanted;
}

// It has booted, or else it has been claimed or has died.
void WarmPool::HearFrom(std::list<Kind>::iterator kind, std::list<Standby>::iterator standby) {
  char byte = 0;
  const bool was_booted = std::exchange(standby->booted, true);
  if (read(*standby->socket, &byte, 1) == 1) return;
  kind->standbys.erase(standby);
  kind->fewest_ready = std::min(kind->fewest_ready, kind->Ready());
  if (was_booted) {
    kinds_.splice(kinds_.begin(), kinds_, kind);
    GiveHeadStart(*kind);
  } else {
    kind->wanted = std::clamp(kind->standbys.size(), kind->minimum, kind->wanted);
    kind->next_boot = After(kRetryDelay);
  }
}

void WarmPool::Review() {
  next_review_ = After(kReviewInterval);
  for (Kind& kind : kinds_) {
    kind.wanted -= std::min(kind.fewest_ready, kind.wanted - kind.minimum);
    kind.fewest_ready = std::min(kind.Ready(), kind.wanted);
  }
}

// A standby ends when its socket closes.
void WarmPool::EndSurplus() {
  for (Kind& kind : kinds_) {
    while (kind.standbys.size() > kind.wanted) kind.standbys.pop_front();
  }
  kinds_.remove_if([](const Kind& kind) { return kind.wanted == 0; });
}

// The kind that has the fewest goes first.
void WarmPool::WatchForRefill(Poller& poller) {
  size_t booting = 0;
  Kind* neediest = nullptr;
  const auto now = Clock::now();
  const auto rank = [&](const Kind& kind) {
    const bool is_growth = kind.standbys.size() >= std::max<size_t>(kind.minimum, 1);
    return std::pair(std::max({kind.next_boot, next_boot_, is_growth ? next_growth_ : now, now}),
                     kind.standbys.size());
  };
  for (Kind& kind : kinds_) {
    booting += kind.standbys.size() - kind.Ready();
    if (kind.standbys.size() < kind.wanted && (!neediest || rank(kind) < rank(*neediest))) neediest = &kind;
  }
  if (!neediest || booting >= BootsAtOnce()) return;
  poller.At(rank(*neediest).first, [this, neediest] {
    next_boot_ = After(kRefillDelay);
    auto [ours, theirs] = MakeSocketPair();
    start_(neediest->blueprint, theirs);
    neediest->standbys.push_back({std::move(ours)});
  });
}

void ReportMiss(int misses, const Blueprint& blueprint) {
  std::string text = Serialized(blueprint);
  if (text.size() <= kLargestBlueprint) SendWithFds(misses, text, Borrow(blueprint.descriptors));
}

}  // namespace cordon::launcher
