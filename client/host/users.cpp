#include "client/host/users.h"

#include <grp.h>
#include <pwd.h>

#include <array>
#include <cerrno>

namespace cordon::client {
namespace {

using EntryBuffer = std::array<char, 16384>;

template <class Key>
std::optional<User> LookUpUser(int (*look_up)(Key, passwd*, char*, size_t, passwd**), Key key) {
  EntryBuffer buffer;
  passwd entry{};
  passwd* found = nullptr;
  look_up(key, &entry, buffer.data(), buffer.size(), &found);
  return found ? std::optional(User{entry.pw_name, entry.pw_dir}) : std::nullopt;
}

}  // namespace

std::optional<User> FindUser(uid_t uid) { return LookUpUser(getpwuid_r, uid); }

std::optional<User> FindUser(const std::string& name) { return LookUpUser(getpwnam_r, name.c_str()); }

bool HasGroup(const std::string& name) {
  EntryBuffer buffer;
  group entry{};
  group* found = nullptr;
  return getgrnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found) == ERANGE || found;
}

}  // namespace cordon::client
