#pragma once

#include <map>

#include "common/sys/files.h"
#include "init/envd/call.h"
#include "init/process/account.h"

namespace cordon::envd {

// What the server sets for a whole sandbox.
struct Defaults {
  std::map<std::string, std::string> variables;
  std::string user = "user";
  std::string folder;  // Empty: the user's home.

  static Defaults Current();
  void MakeCurrent() const;
};

// Adds E2B's `user`, and gives it and root the settings that Cordon put in the run's home.
void PrepareUsers();

// Whom a request is for.
struct Requester {
  init::Account account;
  fs::path folder;  // Where its relative paths start.

  explicit Requester(const Request& request);
  fs::path Resolve(std::string_view path) const;
};

// Has this thread alone use the account's rights, for the moment.
class ActingAs : Immovable {
 public:
  explicit ActingAs(const init::Account& account);
  ~ActingAs();
};

}  // namespace cordon::envd
