#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/net/url.h"
#include "common/policy/policy.h"
#include "common/policy/rules.h"

namespace cordon {

inline constexpr std::string_view kGitDoor = "git";

// The real hosts behind a policy's providers and repositories. A request for one of them belongs to that
// provider's door or to the git door, whatever an [[allow]] says.
class DoorTable {
 public:
  struct Claim {
    std::string door;                 // An upstream's name, or kGitDoor.
    std::string path;                 // As the door takes it.
    bool gives_way_to_rules = false;  // The door would refuse it, so a rule may take it instead.
  };

  explicit DoorTable(const Policy& policy);

  void AddRepository(const GitPolicy& git);

  bool Has(const Destination& destination) const;
  // More than one if providers share a server.
  std::vector<Claim> ClaimsOn(const Destination& destination, const RequestLine& request) const;
  std::vector<std::string> Hosts() const;

 private:
  struct Entry {
    std::string door;
    Destination destination;
    Url upstream;
  };

  void Add(std::string_view door, const Url& upstream);
  std::optional<Claim> ClaimForGit(const Entry& entry, const RequestLine& request) const;

  std::vector<Entry> entries_;
  std::set<std::string> repositories_;
};

// Where the repository's name ends in a path of git's HTTP protocol. The path's size if it is not one.
size_t GitActionStart(std::string_view path);

}  // namespace cordon
