#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/http/inflater.h"
#include "gateway/git/push.h"

namespace cordon::gateway::git {

// Commits and their parents. Each id was computed from the commit's bytes, so the agent cannot forge
// a parent link.
using CommitGraph = std::map<ObjectId, std::vector<ObjectId>>;

// Reads the commits that git puts at the start of a pack, and stops at the first tree or blob.
class PackReader {
 public:
  explicit PackReader(bool sha256) : sha256_(sha256) {}

  // `pack` is all the bytes received so far; parsing resumes where it stopped. Returns true once no more
  // commits can follow. Throws Unreadable.
  bool Parse(std::string_view pack);
  const CommitGraph& commits() const { return commits_; }

 private:
  struct Entry {
    size_t offset = 0;
    int type = 0;
    size_t size = 0;
    const std::string* base = nullptr;  // For a delta of a commit that we have.
  };

  bool BeginEntry(std::string_view pack);
  bool InflateEntry(std::string_view pack);
  void EndEntry(std::string data);

  bool sha256_;
  size_t position_ = 0;
  uint64_t entries_left_ = 0;
  size_t inflated_ = 0;
  bool done_ = false;
  Entry entry_;
  bool in_entry_ = false;
  std::string data_;  // The entry's data so far.
  Inflater inflater_{Inflater::Format::kGitObject};

  std::map<size_t, std::string> by_offset_;
  std::map<ObjectId, const std::string*> by_id_;
  CommitGraph commits_;
};

// Whether `graph` proves that `to` descends from `from`.
struct Ancestry {
  bool proved = false;
  std::vector<ObjectId> frontier;  // If not: the ancestors of `to`, or itself, at which the graph ends.
};
Ancestry TraceAncestry(const CommitGraph& graph, const ObjectId& from, const ObjectId& to);

}  // namespace cordon::gateway::git
