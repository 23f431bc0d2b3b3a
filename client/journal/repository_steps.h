#pragma once

#include <string>
#include <vector>

#include "client/git/refs.h"
#include "client/git/scratch_repository.h"

namespace cordon::client {

// `name` is a path here, and the rest are Entries.
using IndexMove = RefMove;

struct CheckoutSteps {
  std::string top;
  std::string head_from;  // A branch's whole name, or a commit.
  std::string head_to;
  std::vector<IndexMove> index;
  std::vector<std::string> sparse;  // The paths among those that a sparse checkout leaves out.
};
CORDON_FIELDS(CheckoutSteps, top, head_from, head_to, index, sparse)

// What `apply` does to one of the user's repositories, all through git. Each step can be taken back, whether
// or not it was taken.
struct RepositorySteps {
  std::string common;
  bool creates = false;
  bool is_sha256 = false;
  std::vector<RefMove> refs;
  std::vector<Stash> stashes;
  std::vector<CheckoutSteps> checkouts;

  bool empty() const { return !creates && refs.empty() && stashes.empty() && checkouts.empty(); }

  // Makes the repository if need be. Git holds `lock`, so a command that outlives us is waited for.
  Git Open(const Environment& environment, int lock) const;
  void Take(const Environment& environment, int lock, const std::string& reason) const;
  // What the user has changed since, and Revert would therefore leave.
  std::vector<std::string> ChangedSince(const Environment& environment) const;
  void Revert(const Environment& environment, int lock) const;
};
CORDON_FIELDS(RepositorySteps, common, creates, is_sha256, refs, stashes, checkouts)

}  // namespace cordon::client
