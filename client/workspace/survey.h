#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "client/workspace/secret_search.h"

namespace cordon::client {

// What tells one version of an entry from another without reading it, and how a base holds it.
struct Stamp {
  enum class Kind : uint32_t {  // NOLINT(performance-enum-size): the struct is stored, and has no padding.
    kCopied,
    kObject,  // One of git's, which never changes, though git renews its times.
    kHidden,  // The base has an empty stand-in.
    kReplaced,
    kLive,
  };

  Kind kind = Kind::kCopied;
  uint32_t mode = 0;
  uint64_t size = 0;
  uint64_t inode = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;

  bool operator==(const Stamp&) const = default;
};

// The stamps of one folder's entries, as bytes, so that an unchanged folder is recognised at once.
void AppendStamp(std::string& stamps, std::string_view name, const Stamp& stamp);
std::map<std::string_view, Stamp> ParseStamps(std::string_view stamps);

struct ListedFolder {
  std::string path;
  std::vector<FolderEntry> entries;
};

struct SurveyedFolder {
  std::string path;
  std::string stamps;
};

// A folder as a base should have it.
struct Survey {
  std::vector<SurveyedFolder> folders;  // A folder comes before what it holds.
  std::vector<std::string> live;

  // `listing` is in the order of a depth-first walk. Files that the run may not read are added to `covers`.
  static Survey Take(const Environment& environment, const Folder& top,
                     const std::vector<ListedFolder>& listing, bool is_repository, Covers& covers);
};

}  // namespace cordon::client
