#include "init/writable_root.h"

#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/policy/guest.h"
#include "init/confinement.h"

namespace cordon::init {
namespace {

constexpr std::chrono::seconds kSaveInterval{1};
// It rests this many times as long as a save took, so saving leaves most of a processor to the run.
constexpr int kRestFactor = 4;
constexpr uint64_t kRoundsToReadAll = 60;

constexpr std::chrono::milliseconds kTick{250};
constexpr std::chrono::minutes kLongestRest{2};

// Time that the sandbox is parked does not count, or each save would wake it, and it would never rest.
void SleepWhileAwake(Clock::duration time) {
  for (const auto limit = After(time + kLongestRest);
       time > Clock::duration::zero() && Clock::now() < limit;) {
    const auto began = Clock::now();
    std::this_thread::sleep_for(kTick);
    if (Clock::now() - began < 3 * kTick) time -= kTick;
  }
}

// For a folder that the init uses where it is. Empty if there is none.
std::string TakeSource(std::vector<Placement>& placements, std::string_view target) {
  const auto found = std::ranges::find(placements, target, &Placement::target);
  if (found == placements.end()) return "";
  std::string source = std::move(found->source);
  placements.erase(found);
  return source;
}

}  // namespace

WritableRoot::WritableRoot(std::vector<Placement> placements) {
  const fs::path layer = guest::kSystemLayer;
  const fs::path root = layer / "root";
  for (const char* name : {"upper", "spare", "root"}) MakeFolder(layer / name);
  const std::string base = TakeSource(placements, guest::kSystemBase);
  const std::string options = fmt::format("lowerdir={1}/,upperdir={0}/upper,workdir={0}/spare",
                                          layer.native(), base.empty() ? "" : base + ":");
  Check(mount("overlay", root.c_str(), "overlay", 0, options.c_str()), "make the root writable");
  // The host's locks are closed to us, so they could not be copied up.
  for (const char* lock : {"lock", "lock-frontend", "triggers/Lock"})
    unlink((root / "var/lib/dpkg" / lock).c_str());

  const std::string system = TakeSource(placements, guest::kSavedSystem);
  if (system.empty()) Fail(Code::kProtocolError, "the run has no folder for its system");
  try {
    saved_.emplace(Open(system, O_RDONLY), Open(layer / "upper", O_RDONLY)).Restore(root, base);
  } catch (const Error& error) {
    if (error.code() == Code::kDamaged) Fail("{}; --no-root resumes without the system", error.what());
    if (!error.facts().contains("errno") || error.facts().at("errno") != "ENOSPC") throw;
    Fail("the saved system does not fit; give a larger --disk");
  }

  for (const char* path : {"/proc", "/dev", "/sys", guest::kInit})
    Check(mount(path, (root.native() + path).c_str(), nullptr, MS_BIND | MS_REC, nullptr), "mount {}", path);
  Check(syscall(SYS_pivot_root, root.c_str(), (root.native() + layer.native()).c_str()),
        "enter the new root");
  Check(chdir("/"), "enter the new root");
  for (Placement& placement : placements) placement.source.insert(0, layer);
  BindFolders(placements, GuestConfinement::kRoot);
  Check(umount2(layer.c_str(), MNT_DETACH), "leave the old root");
  Check(chmod(guest::kHome, 0755), "open the home to every user");  // It has the certificates to trust.
  std::thread([this] { KeepSaving(); }).detach();
}

void WritableRoot::Save(SavedSystem::Compare compare) {
  const std::scoped_lock lock(saving_);
  saved_->Save(compare);
}

void WritableRoot::SaveFinally() {
  const std::scoped_lock lock(saving_);
  saved_->Save(SavedSystem::Compare::kContents);
  saved_->MarkFinal();
}

void WritableRoot::KeepSaving() {
  using enum SavedSystem::Compare;
  Clock::duration took{};
  for (uint64_t round = 1;; ++round) {
    SleepWhileAwake(kSaveInterval + (kRestFactor * took));
    const auto began = Clock::now();
    // The save at the command's end reports a failure that lasts.
    BestEffort([&] { Save(round % kRoundsToReadAll == 0 ? kContents : kTimes); });
    took = Clock::now() - began;
  }
}

}  // namespace cordon::init
