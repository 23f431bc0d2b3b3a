#include "launcher/sandbox/rootfs.h"

#include <glob.h>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

// The parts of the host's /etc that /usr cannot work without. None of them is meant to hold a credential.
constexpr const char* kSharedEtc =
    "/etc/"
    "{alternatives,ca-certificates,debian_version,fonts,inputrc,java-*,ld.so.cache,locale.alias,localtime,"
    "magic,"
    "maven/m2.conf,maven/logging,mime.types,os-release,pki/ca-trust,pki/tls/"
    "certs,protocols,python3*,services,"
    "ssl/certs,ssl/openssl.cnf,terminfo,timezone}";

// What `git lfs install --system` writes.
constexpr const char* kLfsFilter =
    "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n"
    "\tprocess = git-lfs filter-process\n\trequired = true\n";

std::map<std::string, std::string> GeneratedEtc(Ipv4 resolver) {
  return {
      {"passwd", fmt::format("root:x:0:0:root:/root:/usr/sbin/nologin\n"
                             "{0}:x:{1}:{1}:Cordon agent:{2}:/bin/bash\n"
                             "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
                             guest::kUser, guest::kId, guest::kHome)},
      {"group", fmt::format("root:x:0:\n{}:x:{}:\nshared:x:{}:\nnogroup:x:65534:\n", guest::kUser, guest::kId,
                            guest::kId + 1)},
      {"hostname", fmt::format("{}\n", guest::kHostname)},
      {"hosts", fmt::format("127.0.0.1 localhost {}\n::1 localhost\n", guest::kHostname)},
      {"nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n"},
      {"resolv.conf", fmt::format("nameserver {}\n", FormatIpv4(resolver))},
      {"gitconfig", fmt::format("[user]\n\tname = Cordon agent\n\temail = agent@cordon.invalid\n{}",
                                fs::exists("/usr/bin/git-lfs") ? kLfsFilter : "")},
  };
}

}  // namespace

void MakeMountPoint(const fs::path& root, const fs::path& target, bool is_folder) {
  for (const char* scratch : {"/tmp", "/var/tmp", guest::kHome}) {
    if (IsWithin(target.parent_path(), scratch)) return;
  }
  const fs::path path = root / target.relative_path();
  fs::create_directories(is_folder ? path : path.parent_path());
  if (!is_folder) WriteFile(path, "");
}

void MakeWorkFolder(const fs::path& root, const fs::path& workspace) {
  // The host's /usr has the folder already, and a link there could lead us anywhere.
  if (!IsWithin(workspace, "/usr") || !fs::exists(root / "usr")) MakeMountPoint(root, workspace, true);
  if (workspace != guest::kWork) fs::create_symlink(workspace, root / fs::path(guest::kWork).relative_path());
}

void BuildSkeleton(const fs::path& root, Ipv4 resolver) {
  for (const char* folder : {"/dev", "/etc", "/proc", "/sys", "/tmp", "/var/tmp", guest::kHome,
                             guest::kGitDir, guest::kTrustFolder, guest::kOwnMounts, guest::kSharedMounts}) {
    MakeMountPoint(root, folder, true);
  }
  MakeMountPoint(root, guest::kInit, false);
  for (const auto& [name, content] : GeneratedEtc(resolver)) WriteFile(root / "etc" / name, content);
  fs::create_symlink("/proc/self/mounts", root / "etc/mtab");
}

void BuildRootfs(const fs::path& root) {
  for (const fs::path top : {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}) {
    if (fs::is_symlink(top)) {
      fs::copy_symlink(top, root / top.filename());
    } else if (fs::exists(top)) {
      BindReadOnly(top, root / top.filename());
    }
  }

  glob_t shared{};
  const OnExit free([&] { globfree(&shared); });
  glob(kSharedEtc, GLOB_BRACE, nullptr, &shared);
  for (const fs::path path : std::span(shared.gl_pathv, shared.gl_pathc)) {
    if (fs::exists(path)) BindReadOnly(path, root / path.relative_path());
  }
}

void BuildSys(const fs::path& sys, int processors) {
  const fs::path cpu = sys / "devices/system/cpu";
  for (int number = 0; number < processors; ++number) MakeFolder(cpu / fmt::format("cpu{}", number));
  for (const char* list : {"online", "possible", "present"})
    WriteFile(cpu / list, fmt::format("0-{}\n", processors - 1));
}

}  // namespace cordon::launcher
