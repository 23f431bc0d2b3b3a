#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace cordon::init {

// A user of the sandbox.
struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home = "/";
  std::string shell = "/bin/sh";

  // Takes NAME, UID, or either with :GROUP. Throws if /etc/passwd or /etc/group lacks a name.
  static Account Find(const std::string& text);

  std::map<std::string, std::string> Variables() const {
    return {{"HOME", home}, {"LOGNAME", name}, {"USER", name}};
  }
  // For this thread alone, so a child of vfork can call it. Returns false if it may not.
  bool Become() const;
};

// Of /etc/passwd or /etc/group.
std::map<uint32_t, std::string> NamesById(const std::string& table);

}  // namespace cordon::init
