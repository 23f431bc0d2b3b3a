// The host's users and groups. Unlike getpwuid and its kind, these may be called on any thread.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace cordon::client {

struct User {
  std::string name;
  std::string home;
};

std::optional<User> FindUser(uid_t uid);
std::optional<User> FindUser(const std::string& name);
bool HasGroup(const std::string& name);

}  // namespace cordon::client
