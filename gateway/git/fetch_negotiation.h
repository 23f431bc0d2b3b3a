#pragma once

#include <set>
#include <string>
#include <string_view>

namespace cordon::gateway::git {

// Turns a fetch in git's older protocols, as a client conducts it over SSH, into the stateless requests of
// smart HTTP. Each of those must repeat what the client wants, and what the server is known to have.
class FetchNegotiation {
 public:
  // The client's first message, with its flush. Throws Unreadable, as the others do.
  explicit FetchNegotiation(std::string wants);

  // The client then waits for the list of shallow commits, which starts every later reply too.
  bool Deepens() const { return deepens_; }
  // `haves` ends in a flush or in "done". With none, it is the request for that list.
  std::string RequestFor(std::string_view haves) const;
  // Takes the reply to a round that ended in a flush.
  void NoteCommon(std::string_view reply);

 private:
  std::string wants_;
  bool deepens_ = false;
  std::set<std::string> common_;
};

}  // namespace cordon::gateway::git
