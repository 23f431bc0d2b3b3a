#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "client/changes/review.h"

namespace cordon::client {

enum class PatchForm : uint8_t {
  kText,    // Binary files are only named.
  kBinary,  // As `git apply` takes it.
  kStat,
};

using PatchSink = std::function<void(std::string_view)>;

// These block, and give `take` their text piece by piece.

// The edits as git's patch. What a patch cannot say, such as most of a mode, comes first, on lines that start
// with #.
void WritePatch(const Review& review, PatchForm form, const PatchSink& take);
// The run's commits and stashes, each with its patch.
void WriteCommits(const Review& review, PatchForm form, const PatchSink& take);

// A question about one hunk, or about a whole file that has none.
struct HunkQuestion {
  std::string path;
  std::string text;
};
// Keeps only the hunks for which `ask` returns true.
void PickHunks(Review& review, const std::function<bool(const HunkQuestion&)>& ask);

}  // namespace cordon::client
