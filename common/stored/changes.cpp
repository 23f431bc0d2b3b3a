#include "common/stored/changes.h"

#include <algorithm>
#include <limits>

#include "common/base/text.h"
#include "common/protocol/document.h"
#include "common/sys/checksum.h"

namespace cordon {
namespace {

void Require(bool holds) {
  if (!holds) Fail(Code::kDamaged, "the run's list of changes is damaged");
}

void Validate(const FileState& state) {
  Require(!state.Exists() || S_ISREG(state.mode) || S_ISDIR(state.mode) ||
          (S_ISLNK(state.mode) && state.size < PATH_MAX));
  Require(state.size <= std::numeric_limits<int64_t>::max() / 2);
}

void Validate(const TreeChanges& changed) {
  Require(changed.tree.path.starts_with('/') && IsPlainPath(changed.tree.path.substr(1)));
  for (const Change& change : changed.changes) {
    Require(IsPlainPath(change.path) && (change.source.empty() || IsPlainPath(change.source)));
    Require(change.offset <= std::numeric_limits<int64_t>::max() / 2);
    Validate(change.before);
    Validate(change.after);
  }
}

}  // namespace

FileState FileState::Of(const std::optional<struct stat>& status) {
  if (status && S_ISDIR(status->st_mode)) return {status->st_mode};
  if (!status || (!S_ISREG(status->st_mode) && !S_ISLNK(status->st_mode))) return {};
  return {status->st_mode, static_cast<uint64_t>(status->st_size)};
}

bool FileState::HasSameContent(const FileState& other) const {
  return (mode & S_IFMT) == (other.mode & S_IFMT) &&
         (!HasContent() || (size == other.size && !checksum.empty() && checksum == other.checksum));
}

std::string Changes::Serialize() const {
  std::string line = Serialized(*this);
  const std::string checksum = Checksum(line);
  return std::move(line) + "\n" + checksum;
}

Changes Changes::Parse(std::string_view bytes) {
  const size_t end = bytes.rfind('\n');
  Require(end != std::string_view::npos && Checksum(bytes.substr(0, end)) == bytes.substr(end + 1));
  auto changes = Deserialized<Changes>(bytes.substr(0, end));
  for (const TreeChanges& changed : changes.trees) Validate(changed);
  return changes;
}

std::string Changes::Fingerprint() const {
  std::string summary;
  for (const auto& [tree, changes] : trees) {
    for (const Change& change : changes) {
      if (IsGitIndex(tree, change.path)) continue;
      fmt::format_to(std::back_inserter(summary), "{}{}{:o} {}\n", change.path, '\0', change.after.mode,
                     change.after.checksum);
    }
    summary += '\n';
  }
  return Checksum(summary);
}

bool IsInGitDir(std::string_view path) {
  return std::ranges::any_of(Split(path, '/'),
                             [](std::string_view part) { return EqualsIgnoringCase(part, ".git"); });
}

bool IsGitIndex(const Tree& tree, std::string_view path) {
  return (path == "index" || path.ends_with("/index")) && !path.contains("refs/") &&
         (tree.is_repository || IsInGitDir(path));
}

}  // namespace cordon
