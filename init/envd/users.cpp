#include "init/envd/users.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>

#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/sys/privileges.h"

namespace cordon::envd {
namespace {

constexpr uid_t kUsualId = 1000;

struct SharedDefaults {
  std::mutex mutex;
  Defaults value;
};

SharedDefaults& TheDefaults() {
  static SharedDefaults shared;
  return shared;
}

std::string ReadIfThere(const fs::path& file) { return fs::exists(file) ? ReadFile(file) : ""; }

void AddUser(std::string users) {
  const std::string groups = ReadIfThere("/etc/group");
  uid_t id = kUsualId;
  while ((users + groups).contains(fmt::format(":{}:", id))) ++id;
  WriteFile("/etc/passwd", fmt::format("{0}user:x:{1}:{1}::/home/user:/bin/bash\n", users, id));
  WriteFile("/etc/group", fmt::format("{}user:x:{}:\n", groups, id));
}

void CopySettings(const init::Account& account) {
  const auto hand_over = [&](const fs::path& path) {
    std::ignore = lchown(path.c_str(), account.uid, account.gid);
  };
  if (fs::create_directories(account.home)) hand_over(account.home);
  for (auto entry = fs::recursive_directory_iterator(guest::kHome); entry != end(entry); ++entry) {
    const fs::path name = entry->path().lexically_relative(guest::kHome);
    // The first is for every user where it is, and the rest may be large.
    if (name == ".cordon" || name == ".cache" || !name.native().starts_with('.') || entry.depth() > 2) {
      entry.disable_recursion_pending();
      continue;
    }
    std::error_code ignored;
    const fs::path copy = account.home / name;
    if (entry->is_directory()) fs::create_directory(copy, ignored);
    if (entry->is_regular_file()) fs::copy_file(*entry, copy, fs::copy_options::overwrite_existing, ignored);
    hand_over(copy);
  }
}

}  // namespace

Defaults Defaults::Current() {
  const std::scoped_lock lock(TheDefaults().mutex);
  return TheDefaults().value;
}

void Defaults::MakeCurrent() const {
  const std::scoped_lock lock(TheDefaults().mutex);
  TheDefaults().value = *this;
}

void PrepareUsers() {
  std::string users = ReadIfThere("/etc/passwd");
  if (!("\n" + users).contains("\nuser:"))
    AddUser(Replaced(std::move(users), fmt::format(":root:{}:", guest::kHome), ":root:/root:"));
  for (const char* name : {"user", "root"}) BestEffort([&] { CopySettings(init::Account::Find(name)); });
  if (std::error_code taken; !fs::exists("/usr/bin/python") && fs::exists("/usr/bin/python3"))
    fs::create_symlink("/usr/bin/python3", "/usr/local/bin/python", taken);
}

Requester::Requester(const Request& request) {
  const Defaults defaults = Defaults::Current();
  std::string name = ParseQuery(request.Query())["username"];
  if (const std::string_view basic = request.headers.Get("authorization"); basic.starts_with("Basic ")) {
    const std::string pair = FromBase64(basic.substr(basic.find(' ') + 1));
    name = pair.substr(0, pair.find(':'));
  }
  try {
    account = init::Account::Find(name.empty() ? defaults.user : name);
  } catch (const Error&) {
    throw RpcError("unauthenticated", fmt::format("invalid username: '{}'", name));
  }
  folder = defaults.folder.empty() ? account.home : defaults.folder;
}

fs::path Requester::Resolve(std::string_view path) const {
  if (path.contains('\0')) Fail("a path cannot hold a NUL");
  const bool is_in_home = path == "~" || path.starts_with("~/");
  const fs::path whole = is_in_home ? fs::path(account.home + std::string(path.substr(1))) : folder / path;
  const fs::path normal = whole.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

// The C library's own calls would change every thread.
ActingAs::ActingAs(const init::Account& account) {
  Check(syscall(SYS_setgroups, account.groups.size(), account.groups.data()) |
            syscall(SYS_setresgid, -1, account.gid, -1) | syscall(SYS_setresuid, -1, account.uid, -1),
        "act as {}", account.name);
  // As at E2B, a file can be put anywhere. Each user has sudo, so this gives nothing away.
  RaiseCapabilities({CAP_DAC_OVERRIDE, CAP_FOWNER});
}

ActingAs::~ActingAs() {
  syscall(SYS_setresuid, -1, 0, -1);
  syscall(SYS_setresgid, -1, 0, -1);
}

}  // namespace cordon::envd
