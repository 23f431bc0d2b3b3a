#include "launcher/monitor/disk_watch.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <ctime>
#include <set>

#include "launcher/shared/statistics.h"

namespace cordon::launcher {
namespace {

constexpr std::chrono::milliseconds kSampleInterval{100};
constexpr std::chrono::seconds kWalkInterval{10};
// For a run that is parked, of which a host may have hundreds.
constexpr std::chrono::milliseconds kParkedSampleInterval{1000};
constexpr std::chrono::seconds kParkedCountInterval{15};
// A parked run is thawed for a moment now and then.
constexpr std::chrono::milliseconds kLongestThaw{150};
constexpr std::chrono::minutes kParkedWalkDelay{5};

struct statvfs SpaceOn(int fd) {
  struct statvfs space{};
  Check(fstatvfs(fd, &space), "measure the workspace's file system");
  return space;
}

// On a nearly full disk, the host keeps a tenth of what there is.
uint64_t LimitOn(int fd, uint64_t limit) {
  const struct statvfs space = SpaceOn(fd);
  return std::min(limit, space.f_bavail * space.f_frsize / 10 * 9);
}

// By the clock that stamps files.
int64_t FileTimeNow() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return Nanoseconds(now);
}

uint64_t Growth(uint64_t& last, uint64_t now) { return now - std::min(std::exchange(last, now), now); }

}  // namespace

DiskWatch::DiskWatch(const Slot& slot, const std::vector<fs::path>& folders, uint64_t limit)
    : slot_(&slot),
      limit_(limit),
      started_ns_(FileTimeNow()),
      written_(WrittenBySandbox()),
      next_sample_(After(kSampleInterval)),
      next_walk_(After(kWalkInterval)) {
  for (const fs::path& path : folders) {
    const int folder = *folders_.emplace_back(Open(path, O_PATH));
    file_systems_.try_emplace(StatusOf(folder).st_dev, folder);
    limit_ = LimitOn(folder, limit_);
  }
  used_ = UsedSpace();
  allowance_ = limit_;
}

void DiskWatch::Watch(Poller& poller) {
  if (walk_) {
    walk_->Watch(poller, [this] { CheckWalk(); });
    poller.At(walk_began_ + kCaptureLimit, [this] {
      walk_.reset();
      is_over_limit_ = true;
    });
  }
  poller.At(next_sample_, [this] {
    const auto now = Clock::now();
    const bool is_frozen = slot_->sandbox->IsFrozen();
    if (is_frozen) parked_until_ = now + kParkedSampleInterval + kLongestThaw;
    const bool is_parked = now < parked_until_;
    next_sample_ = After(is_frozen ? kParkedSampleInterval : kSampleInterval);
    // Asking each of its processes what it has written is the dear part, and those counts only grow.
    if (!is_parked || now >= next_count_) {
      Sample();
    } else {
      suspected_ += Growth(used_, UsedSpace());
    }
    const bool is_due = now >= (is_parked ? next_walk_ + kParkedWalkDelay : next_walk_);
    if (!walk_ && !is_over_limit_ && (suspected_ > allowance_ || is_due)) StartWalk();
  });
}

// What others free must not make up for what the run writes, so only growth counts.
void DiskWatch::Sample() {
  next_count_ = After(kParkedCountInterval);
  suspected_ += std::max(Growth(used_, UsedSpace()), Growth(written_, WrittenBySandbox()));
}

void DiskWatch::Finish(bool clears_setgid) {
  next_sample_ = kNever;
  clears_setgid_ = clears_setgid;
  // A walk of a live run's folders misses a file that is renamed meanwhile, so it settles nothing for good.
  const bool may_be_over = walk_ || suspected_ > allowance_ || suspected_earlier_ + suspected_ > limit_;
  if (clears_setgid || (!is_over_limit_ && may_be_over)) StartWalk();
}

void DiskWatch::StartWalk() {
  suspected_earlier_ += std::exchange(suspected_, 0);
  walk_began_ = Clock::now();
  walk_.emplace(Inspector::AsAgent(*slot_->inspector_program, slot_->identity.ids))
      .Start(MeasureChanges{started_ns_, limit_, clears_setgid_}, Borrow(folders_));
}

void DiskWatch::CheckWalk() {
  std::optional<Measured> measured;
  try {
    measured = walk_->TryResult<Measured>("measure the workspace");
  } catch (const Error&) {
    walk_.reset();
    throw;
  }
  if (!measured) return;
  walk_.reset();
  const uint64_t bytes = std::min(measured->bytes, limit_ + 1) + DeletedButOpen();
  is_over_limit_ = is_over_limit_ || bytes > limit_ || !measured->is_whole;
  if (clears_setgid_ && !measured->is_whole)
    Fail("the run nested folders too deep to search, so setgid files may remain there; remove those folders");
  allowance_ = std::max(limit_ - std::min(bytes, limit_), limit_ / 20);
  // Space that is allocated and not written, while others free as much, shows in neither count.
  next_walk_ = After(std::max<Clock::duration>(kWalkInterval, 100 * (Clock::now() - walk_began_)));
}

uint64_t DiskWatch::UsedSpace() const {
  uint64_t bytes = 0;
  for (const auto& [device, folder] : file_systems_) {
    const struct statvfs space = SpaceOn(folder);
    // An inode counts as a block, as there are only so many of those too.
    bytes += (space.f_blocks - space.f_bfree + space.f_files - space.f_ffree) * space.f_frsize;
  }
  return bytes;
}

uint64_t DiskWatch::WrittenBySandbox() const {
  uint64_t bytes = 0;
  for (const pid_t pid : slot_->sandbox->cgroup().Processes()) {
    std::array<char, 512> text{};
    if (read(*Fd(open(fmt::format("/proc/{}/io", pid).c_str(), O_RDONLY | O_CLOEXEC)), text.data(),
             text.size() - 1) < 0)
      continue;
    // The first misses writes through a mapping, and the second those to a file system without a disk.
    bytes += std::max(Statistic(text.data(), "wchar:"), Statistic(text.data(), "write_bytes:"));
  }
  return bytes;
}

uint64_t DiskWatch::DeletedButOpen() const {
  std::set<ino_t> seen;
  uint64_t bytes = 0;
  for (const pid_t pid : slot_->sandbox->cgroup().Processes()) {
    const Fd fds(open(fmt::format("/proc/{}/fd", pid).c_str(), O_PATH | O_CLOEXEC));
    for (const auto& [name, type, inode] : ListFolder(*fds)) {
      struct stat status{};
      const bool deleted = fstatat(*fds, name.c_str(), &status, 0) == 0 &&
                           file_systems_.contains(status.st_dev) && status.st_nlink == 0;
      if (deleted && seen.insert(status.st_ino).second) bytes += SpaceOf(status);
    }
  }
  return bytes;
}

}  // namespace cordon::launcher
