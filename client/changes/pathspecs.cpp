#include "client/changes/pathspecs.h"

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

bool IsLiteral(const std::string& spec) {
  return !spec.starts_with(':') && spec.find_first_of("*?[\\") == std::string::npos;
}

bool IsExclusion(std::string_view spec) {
  return spec.starts_with(":!") || spec.starts_with(":^") || spec.starts_with(":/!") ||
         (spec.starts_with(":(") && spec.substr(0, spec.find(')')).contains("exclude"));
}

// Returns whether the run changed anything there, even if that has been applied.
bool AddEditsAt(const KeptTree& tree, const std::string& path, std::set<std::string>& wanted) {
  bool has_edits = false;
  for (auto edit = std::ranges::lower_bound(tree.edits(), path, {}, &Edit::path);
       edit != tree.edits().end() && edit->path.starts_with(path); ++edit) {
    if (!IsAtOrBelow(edit->path, path)) continue;
    wanted.insert(edit->path);
    has_edits = true;
  }
  const auto& changed = tree.after().versions();
  const auto below = changed.lower_bound(Below(path, "\1"));
  return has_edits || changed.contains(path) || (below != changed.end() && IsAtOrBelow(below->first, path));
}

}  // namespace

Pathspecs::Pathspecs(const KeptChanges& kept, std::vector<std::string> given)
    : kept_(&kept), given_(std::move(given)) {
  if (kept.trees().empty()) return;
  const fs::path& current = kept.environment().folder;
  const bool is_inside = std::ranges::any_of(
      kept.trees(), [&](const KeptTree& tree) { return IsWithin(current, tree.tree().path); });
  start_ = is_inside ? current : fs::path(kept.trees().front().tree().path);
}

std::optional<std::string> Pathspecs::Resolve(const KeptTree& tree, const std::string& given) const {
  const fs::path path = (start_ / given).lexically_normal();
  const auto below = RelativeTo(tree.tree().path, path);
  return below || &tree != &kept_->trees().front() || !given.starts_with('/')
             ? below
             : RelativeTo(guest::kWork, path);
}

std::vector<std::string> Pathspecs::Literals(const KeptTree& tree) const {
  std::vector<std::string> paths;
  for (const std::string& given : given_) {
    if (const auto path = given.starts_with(':') ? std::nullopt : Resolve(tree, given))
      paths.push_back(*path);
  }
  return paths;
}

// An index cannot hold both a file and a folder at one path, so the two sides are asked about apart.
std::set<std::string> Pathspecs::AskGit(const KeptTree& tree, const std::vector<std::string>& specs) const {
  const ScratchRepository scratch(kept_->environment());
  const fs::path below = RelativeTo(tree.tree().path, start_).value_or("");
  fs::create_directories(scratch.path() / "tree" / below);
  Git::Words words = {"ls-files", "--full-name", "-z", "--"};
  words.insert(words.end(), specs.begin(), specs.end());
  if (std::ranges::all_of(specs, IsExclusion)) words.emplace_back(":/");

  std::set<std::string> matched;
  for (const bool is_present : {true, false}) {
    std::map<std::string, std::string> paths;  // By their names in the index.
    std::string info;
    for (const Edit& edit : tree.edits()) {
      if (edit.after.state.Exists() != is_present ||
          (edit.IsFolderOnly() && (is_present ? tree.after() : tree.before()).HasFiles(edit.path)))
        continue;
      const std::string name =
          edit.path + ((is_present ? edit.after : edit.before).state.IsFolder() ? "/-" : "");
      info += IndexInfo(name, "100644 " + std::string(40, '1'), {});
      paths[name] = edit.path;
    }
    const Git git =
        scratch.git().WithVariable("GIT_INDEX_FILE", scratch.path() / (is_present ? "present" : "absent"));
    git.Run({"update-index", "-z", "--index-info"}, info);
    const std::string listing = git.WithWorkTree(scratch.path() / "tree", below).Run(words);
    for (const std::string_view name : Items(listing)) matched.insert(paths[std::string(name)]);
  }
  return matched;
}

std::vector<Edit> Pathspecs::Select(const KeptTree& tree) {
  if (given_.empty()) return tree.edits();
  std::vector<std::string> specs;
  std::set<std::string> wanted;
  for (const std::string& given : given_) {
    const auto path = given.starts_with(':') ? given : Resolve(tree, given);
    if (!path) continue;
    specs.push_back(given.starts_with(':') ? given : ":(top)" + *path);
    if (IsLiteral(given) && AddEditsAt(tree, *path, wanted)) matched_.insert(given);
  }
  if (!std::ranges::all_of(given_, IsLiteral) &&
      (!std::ranges::all_of(specs, IsExclusion) || std::ranges::all_of(given_, IsExclusion))) {
    wanted = AskGit(tree, specs);
    if (!wanted.empty())
      std::ranges::remove_copy_if(given_, std::inserter(matched_, matched_.end()), IsLiteral);
  }
  for (const std::string& path : std::vector(wanted.begin(), wanted.end())) {
    for (std::string above = ParentOf(path); !above.empty() && wanted.insert(above).second;)
      above = ParentOf(above);
  }
  std::vector<Edit> edits;
  std::ranges::copy_if(tree.edits(), std::back_inserter(edits),
                       [&](const Edit& edit) { return wanted.contains(edit.path); });
  return edits;
}

void Pathspecs::RequireMatches() const {
  for (const std::string& given : given_) {
    if (!matched_.contains(given) && !IsExclusion(given))
      Fail(Code::kNotFound, "the run changed nothing at {}; `cordon diff --stat` lists what it did", given);
  }
}

}  // namespace cordon::client
