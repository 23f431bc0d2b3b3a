#include "client/saved/saved_memory.h"

#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>

#include "common/base/text.h"

namespace cordon::client {
namespace {

// Empty if it is none of the host's files.
std::string StampOfShared(const SharedFiles& shared, const fs::path& inside) {
  if (!inside.is_absolute() || !IsPlainPath(inside.relative_path().native())) return "";
  fs::path outside = shared.image.empty() ? "" : shared.image / inside.relative_path();
  for (const char* top : {"/usr", "/bin", "/sbin", "/lib", "/lib64"}) {
    if (shared.image.empty() && IsWithin(inside, top)) outside = inside;
  }
  for (const Mount& mount : *shared.mounts) {
    if (!IsWithin(inside, mount.target)) continue;
    outside = mount.writable ? "" : mount.source + inside.native().substr(mount.target.size());
  }
  struct stat status{};
  if (stat(outside.c_str(), &status) < 0) return "";
  return fmt::format("{} {}", status.st_size, status.st_mtim.tv_sec);
}

}  // namespace

TerminalSettings TerminalSettings::Of(int master) {
  termios settings{};
  winsize size{};
  Check(tcgetattr(master, &settings) | ioctl(master, TIOCGWINSZ, &size), "read the sandbox's terminal");
  return {{settings.c_iflag, settings.c_oflag, settings.c_cflag, settings.c_lflag},
          {std::begin(settings.c_cc), std::end(settings.c_cc)},
          size.ws_row,
          size.ws_col};
}

void TerminalSettings::ApplyTo(int master) const {
  termios settings{flags[0], flags[1], flags[2], flags[3]};
  for (size_t i = 0; i < std::min<size_t>(keys.size(), NCCS); ++i)
    settings.c_cc[i] = static_cast<cc_t>(keys[i]);
  const winsize size{rows, columns};
  Check(tcsetattr(master, TCSANOW, &settings) | ioctl(master, TIOCSWINSZ, &size),
        "set up the sandbox's terminal");
}

std::vector<std::string> LayoutOf(const Policy& policy) {
  std::vector<std::string> flags = {fmt::format("--pids {}", policy.limits.pids)};
  if (policy.KeepsHome()) flags.emplace_back(policy.root ? "--root" : "--keep-home");
  if (!policy.image.empty()) flags.emplace_back("--image");
  if (!policy.workspace.path.empty()) flags.push_back("--workspace " + policy.workspace.path);
  if (policy.workspace.in_place) flags.emplace_back("--in-place");
  for (const auto& [source, target, writable] : policy.mounts)
    flags.push_back(fmt::format("--mount {}:{}{}", source, target, writable ? ":rw" : ""));
  for (const auto& [name, target] : policy.caches)
    flags.push_back(fmt::format("--cache {}:{}", name, target));
  return flags;
}

void RequireSameLayout(const std::vector<std::string>& saved, const std::vector<std::string>& now) {
  if (saved == now) return;
  const auto [theirs, ours] = std::ranges::mismatch(saved, now);
  const bool lacks =
      theirs != saved.end() && std::ranges::count(now, *theirs) < std::ranges::count(saved, *theirs);
  if (lacks) Fail(Code::kCannotRestore, "the saved programs had {}, so this run needs that too", *theirs);
  Fail(Code::kCannotRestore, "the saved programs cannot be given {}", *ours);
}

std::map<std::string, std::string> SharedFiles::Stamp(std::string_view paths_inside) const {
  std::map<std::string, std::string> stamps;
  for (const std::string_view path : Split(paths_inside, '\n')) {
    if (std::string stamp = StampOfShared(*this, path); !stamp.empty())
      stamps.emplace(path, std::move(stamp));
  }
  return stamps;
}

void SharedFiles::RequireUnchanged(const std::map<std::string, std::string>& stamps) const {
  for (const auto& [path, stamp] : stamps) {
    if (StampOfShared(*this, path) != stamp) {
      Fail(Code::kCannotRestore, "{} has changed since the memory was saved, and a program was using it",
           path);
    }
  }
}

}  // namespace cordon::client
