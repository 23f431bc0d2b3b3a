#include "client/journal/repository_steps.h"

#include <algorithm>
#include <ranges>

#include "client/workspace/folder.h"
#include "common/base/error.h"

namespace cordon::client {
namespace {

Refs CurrentRefs(const Git& git) {
  return ParseRefs(git.Run({"for-each-ref", kRefFormat, "refs/heads", "refs/tags"}));
}

Entries CurrentIndex(const Git& git, const CheckoutSteps& checkout) {
  return checkout.index.empty() ? Entries() : ParseEntries(git.Run({"ls-files", "--stage", "-z"}));
}

// All or none, and only from the values that were expected.
void MoveRefs(const Git& git, const std::vector<RefMove>& moves, const std::string& reason) {
  std::string commands;
  for (const auto& [name, from, to] : moves) {
    const std::string sets = from.empty() ? fmt::format("create {} {}\n", name, to)
                                          : fmt::format("update {} {} {}\n", name, to, from);
    commands += to.empty() ? fmt::format("delete {} {}\n", name, from) : sets;
  }
  if (!moves.empty())
    git.Run({"update-ref", "--no-deref", "--create-reflog", "-m", reason, "--stdin"}, commands);
}

void MoveIndex(const Git& git, const std::vector<IndexMove>& moves, bool is_sha256) {
  std::string info;
  // Removals first, as a file may take a folder's place. From the end, so that git moves fewer entries.
  for (const IndexMove& move : moves | std::views::reverse)
    info += move.to.empty() ? IndexInfo(move.name, "", {is_sha256}) : "";
  for (const IndexMove& move : moves)
    info += move.to.empty() ? "" : IndexInfo(move.name, move.to, {is_sha256});
  if (!moves.empty()) git.Run({"update-index", "-z", "--index-info"}, info);
}

void MoveHead(const Git& git, const std::string& to, const std::string& reason) {
  to.starts_with("refs/") ? git.Run({"symbolic-ref", "-m", reason, "HEAD", to})
                          : git.Run({"update-ref", "--no-deref", "-m", reason, "HEAD", to});
}

void MarkSparse(const Git& git, const CheckoutSteps& checkout) {
  const Entries index = checkout.sparse.empty() ? Entries() : CurrentIndex(git, checkout);
  std::string paths;
  for (const std::string& path : checkout.sparse) paths += index.contains(path) ? path + '\0' : "";
  if (!paths.empty()) git.Run({"update-index", "--skip-worktree", "-z", "--stdin"}, paths);
}

// The moves that were made and still stand, in reverse.
std::vector<RefMove> Reversed(const std::vector<RefMove>& moves, const Refs& now) {
  std::vector<RefMove> reversed;
  for (const auto& [name, from, to] : moves) {
    if (ValueOf(now, name) == to) reversed.push_back({name, to, from});
  }
  return reversed;
}

}  // namespace

Git RepositorySteps::Open(const Environment& environment, int lock) const {
  if (creates && !fs::exists(fs::path(common) / "HEAD")) {
    const fs::path top = fs::path(common).parent_path();
    const Folder reached_through_no_link(top);
    Git::In(environment, top)
        .Holding(lock)
        .Run({"init", "--quiet", is_sha256 ? "--object-format=sha256" : "--object-format=sha1"});
  }
  return Git::In(environment, common).WithVariable("GIT_DIR", common).Holding(lock);
}

void RepositorySteps::Take(const Environment& environment, int lock, const std::string& reason) const {
  const Git git = Open(environment, lock);
  for (const CheckoutSteps& checkout : checkouts) {
    const Git own = Git::In(environment, checkout.top).Holding(lock);
    const Entries now = CurrentIndex(own, checkout);
    for (const IndexMove& move : checkout.index) {
      if (ValueOf(now, move.name) != move.from)
        Fail(Code::kConflict, "{} was staged during the apply; apply again", move.name);
    }
    MoveIndex(own, checkout.index, is_sha256);
    MarkSparse(own, checkout);
  }
  MoveRefs(git, refs, reason);
  for (const CheckoutSteps& checkout : checkouts) {
    if (checkout.head_from != checkout.head_to)
      MoveHead(Git::In(environment, checkout.top).Holding(lock), checkout.head_to, reason);
  }
  for (const Stash& stash : stashes) {
    git.Run({"update-ref", "--create-reflog", "-m", stash.message.empty() ? reason : stash.message,
             "refs/stash", stash.id});
  }
}

std::vector<std::string> RepositorySteps::ChangedSince(const Environment& environment) const {
  std::vector<std::string> changed;
  if (!fs::exists(fs::path(common) / "HEAD")) return changed;
  const auto check = [&](const std::vector<RefMove>& moves, const Refs& now) {
    for (const auto& [name, from, to] : moves) {
      if (const std::string value = ValueOf(now, name); value != from && value != to) changed.push_back(name);
    }
  };
  check(refs, CurrentRefs(Open(environment, -1)));
  for (const CheckoutSteps& checkout : checkouts) {
    const Git own = Git::In(environment, checkout.top);
    check({{"HEAD", checkout.head_from, checkout.head_to}}, {{"HEAD", Head::Of(own).Target()}});
    check(checkout.index, CurrentIndex(own, checkout));
  }
  return changed;
}

void RepositorySteps::Revert(const Environment& environment, int lock) const {
  if (!fs::exists(fs::path(common) / "HEAD")) return;
  const Git git = Open(environment, lock);
  const std::string reason = "cordon undo";
  for (const Stash& stash : stashes) {
    const auto now = ListStashes(git);
    const auto own = std::ranges::find(now, stash.id, &Stash::id);
    if (own == now.end()) continue;
    now.size() == 1 ? git.Run({"update-ref", "-d", "refs/stash"})
                    : git.Run({"reflog", "delete", "--updateref", "--rewrite",
                               fmt::format("refs/stash@{{{}}}", now.end() - own - 1)});
  }
  for (const CheckoutSteps& checkout : checkouts) {
    const Git own = Git::In(environment, checkout.top).Holding(lock);
    if (checkout.head_from != checkout.head_to && !checkout.head_from.empty() &&
        Head::Of(own).Target() == checkout.head_to)
      MoveHead(own, checkout.head_from, reason);
    const auto reversed = Reversed(checkout.index, CurrentIndex(own, checkout));
    MoveIndex(own, reversed, is_sha256);
    if (!reversed.empty()) MarkSparse(own, checkout);
  }
  MoveRefs(git, Reversed(refs, CurrentRefs(git)), reason);
  if (creates && git.Run({"for-each-ref"}).empty() && git.Run({"ls-files"}).empty()) RemoveTree(common);
}

}  // namespace cordon::client
