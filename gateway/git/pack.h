#pragma once

#include <memory>

#include "gateway/git/push.h"

namespace cordon::gateway::git {

// Commits and their parents. Each id was computed from the commit's bytes, so a link here is a fact, whoever
// sent it.
using CommitGraph = std::map<ObjectId, std::vector<ObjectId>>;

// Reads the commits that git puts at the start of a pack, and stops at the first tree or blob.
class PackReader {
 public:
  explicit PackReader(bool sha256);
  PackReader(const PackReader&) = delete;
  PackReader& operator=(const PackReader&) = delete;
  ~PackReader();

  // Reads on from where it stopped in `pack`, all of which has arrived so far. Returns whether there are no
  // more commits to expect. Throws Unreadable.
  bool Parse(std::string_view pack);
  const CommitGraph& commits() const { return commits_; }

 private:
  class Inflater;
  struct Entry {
    size_t offset = 0;
    int type = 0;
    size_t size = 0;
    const std::string* base = nullptr;  // For a delta of a commit that we have.
  };

  bool BeginEntry(std::string_view pack);
  void EndEntry(std::string data);

  bool sha256_;
  size_t position_ = 0;
  uint64_t entries_left_ = 0;
  size_t inflated_ = 0;
  bool done_ = false;
  Entry entry_;
  std::unique_ptr<Inflater> inflater_;  // While in an entry's data.

  std::map<size_t, std::string> by_offset_;
  std::map<ObjectId, const std::string*> by_id_;
  CommitGraph commits_;
};

// How far `graph` goes towards showing that `to` descends from `from`.
struct Descent {
  bool proved = false;
  std::vector<ObjectId> frontier;  // If not: the ancestors of `to`, or itself, at which the graph ends.
};
Descent TraceDescent(const CommitGraph& graph, const ObjectId& from, const ObjectId& to);

}  // namespace cordon::gateway::git
