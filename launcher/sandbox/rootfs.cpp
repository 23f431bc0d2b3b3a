#include "launcher/sandbox/rootfs.h"

#include <glob.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {
namespace {

// The parts of the host's /etc that /usr cannot work without, and that are generated or often edited. None of
// them is meant to hold a credential.
constexpr const char* kSharedEtc =
    "/etc/{alternatives,ca-certificates,crypto-policies,debian_version,fonts,inputrc,java-*,ld.so.cache,"
    "locale.alias,localtime,magic,maven/m2.conf,maven/logging,mime.types,os-release,pki/ca-trust,"
    "pki/java,pki/tls/cert.pem,pki/tls/certs,pki/tls/openssl.cnf,protocols,python3*,services,"
    "ssl/ca-bundle.pem,ssl/cert.pem,ssl/certs,ssl/openssl.cnf,terminfo,timezone}";

// What `git lfs install --system` writes.
constexpr const char* kLfsFilter =
    "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n"
    "\tprocess = git-lfs filter-process\n\trequired = true\n";

// The host's system accounts from /etc/passwd or /etc/group, as its packages name them. Each keeps only its
// name, its ids, its home and its shell.
std::string SystemAccounts(const fs::path& file) {
  constexpr unsigned long kFirstPerson = 1000;
  const std::string lines = ReadFile(file);
  std::string kept;
  for (const std::string_view line : Split(lines, '\n')) {
    const auto fields = Split(line, ':');
    const unsigned long id =
        fields.size() < 4 ? 0 : std::strtoul(std::string(fields[2]).c_str(), nullptr, 10);
    if (id == 0 || id >= kFirstPerson) continue;
    kept += fields.size() < 7
                ? fmt::format("{}:x:{}:\n", fields[0], id)
                : fmt::format("{}:x:{}:{}::{}:{}\n", fields[0], id, fields[3], fields[5], fields[6]);
  }
  return kept;
}

void WriteAccounts(const fs::path& etc, bool runs_as_root) {
  WriteFile(
      etc / "passwd",
      fmt::format("root:x:0:0:root:{0}\n{1}{2}:x:{3}:{3}:Cordon agent:{4}:/bin/bash\n"
                  "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
                  runs_as_root ? fmt::format("{}:/bin/bash", guest::kHome) : "/root:/usr/sbin/nologin",
                  runs_as_root ? SystemAccounts("/etc/passwd") : "", guest::kUser, guest::kId, guest::kHome));
  WriteFile(etc / "group", fmt::format("root:x:0:\n{}{}:x:{}:\nshared:x:{}:\nnogroup:x:65534:\n",
                                       runs_as_root ? SystemAccounts("/etc/group") : "", guest::kUser,
                                       guest::kId, guest::kId + 1));
}

std::map<std::string, std::string> GeneratedEtc() {
  return {
      {"hostname", fmt::format("{}\n", guest::kHostname)},
      {"hosts", fmt::format("127.0.0.1 localhost {}\n::1 localhost\n", guest::kHostname)},
      {"nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n"},
      {"resolv.conf", ""},
      {"gitconfig", fmt::format("[user]\n\tname = Cordon agent\n\temail = agent@cordon.invalid\n{}",
                                fs::exists("/usr/bin/git-lfs") ? kLfsFilter : "")},
  };
}

void BuildSkeleton(const fs::path& root, const Skeleton& skeleton) {
  for (const char* folder : {"/dev", "/etc", "/proc", "/sys", "/tmp", "/var/tmp", guest::kHome,
                             guest::kGitDir, guest::kTrustFolder, guest::kOwnMounts, guest::kSharedMounts}) {
    MakeMountPoint(root, folder, true);
  }
  MakeMountPoint(root, guest::kInit, false);
  for (const auto& [name, content] : GeneratedEtc()) WriteFile(root / "etc" / name, content);
  fs::create_symlink("/proc/self/mounts", root / "etc/mtab");
  Check(chown(root.c_str(), skeleton.owner, skeleton.owner), "hand over the sandbox's root");
  if (!skeleton.runs_as_root) return;

  MakeMountPoint(root, guest::kSystemLayer, true);
  for (const char* scratch : {"tmp", "var/tmp"}) MakeFolder(root / scratch, 01777);
  for (const fs::path& path : fs::recursive_directory_iterator(root))
    Check(lchown(path.c_str(), skeleton.owner, skeleton.owner), "hand over the sandbox's root");
}

// What a package's scripts expect of a system.
void PrepareForPackages(const fs::path& root, const PackagedFiles& packaged) {
  fs::copy(packaged.etc(), root / "etc", fs::copy_options::recursive);
  for (const fs::path folder : PackagedFolders()) fs::create_directories(root / folder.relative_path());
  for (const char* folder : {"etc/pam.d", "mnt", "opt", "root", "srv"}) MakeFolder(root / folder);
  for (const std::string& name : ServiceFolders()) MakeFolder(root / "run" / name, 01777);
  // Anyone inside may use sudo, so there is no password to ask for.
  for (const std::string_view stack : {"account", "auth", "password", "session", "session-noninteractive"}) {
    WriteFile(root / fmt::format("etc/pam.d/common-{}", stack),
              fmt::format("{} required pam_permit.so\n", stack.substr(0, stack.find('-'))));
  }
}

void ShowPackagedFiles(const fs::path& root, const PackagedFiles& packaged) {
  const fs::path own = root.parent_path() / "etc";
  for (const char* name : {"upper", "spare"}) MakeFolder(own / name);
  const Fd lower = Open(packaged.etc(), O_PATH);
  MakeFolder(root / "etc");
  AttachMount(
      *NewMount("overlay",
                {{"lowerdir", PathOf(*lower)}, {"upperdir", own / "upper"}, {"workdir", own / "spare"}}),
      root / "etc");
  // A service's folder, such as the one for Postgres's socket, must be writable.
  MakeFolder(root / "run/cordon");
  for (const std::string& name : ServiceFolders()) {
    if (!fs::exists(root / "run" / name)) fs::create_symlink("../tmp", root / "run" / name);
  }
}

}  // namespace

void MakeMountPoint(const fs::path& root, const fs::path& target, bool is_folder) {
  for (const char* scratch : {"/tmp", "/var/tmp", guest::kHome}) {
    if (IsWithin(target.parent_path(), scratch)) return;
  }
  fs::path path = root;
  for (const fs::path& name : target.relative_path()) {
    path /= name;
    // Our own links, to /run and in it, give way.
    if ((IsWithin(target, "/run") || IsWithin(target, "/var")) && fs::is_symlink(path)) fs::remove(path);
  }
  fs::create_directories(is_folder ? path : path.parent_path());
  if (!is_folder) WriteFile(path, "");
}

void MakeWorkFolder(const fs::path& root, const fs::path& workspace) {
  // The host's /usr has the folder already, and a link there could lead us anywhere.
  if (!IsWithin(workspace, "/usr") || !fs::exists(root / "usr")) MakeMountPoint(root, workspace, true);
  if (workspace != guest::kWork) fs::create_symlink(workspace, root / fs::path(guest::kWork).relative_path());
}

void BuildImageLayer(const fs::path& layer, const Skeleton& skeleton) {
  MakeFolder(layer / "etc");
  if (!skeleton.runs_as_root) WriteAccounts(layer / "etc", false);  // Root needs the image's own.
  BuildSkeleton(layer, skeleton);
}

void BuildRootfs(const fs::path& root, const Skeleton& skeleton, const PackagedFiles& packaged) {
  MakeFolder(root / "var");
  skeleton.runs_as_root ? PrepareForPackages(root, packaged) : ShowPackagedFiles(root, packaged);
  for (const char* name : {"run", "run/lock"})
    fs::create_symlink(fs::path("..") / name, root / "var" / fs::path(name).filename());
  WriteAccounts(root / "etc", skeleton.runs_as_root);
  BuildSkeleton(root, skeleton);

  if (skeleton.runs_as_root && fs::exists(kDpkgFolder))
    BindReadOnly(kDpkgFolder, root / fs::path(kDpkgFolder).relative_path());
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
