#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/host/environment.h"
#include "client/workspace/folder.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// By path, so that a folder comes before what it holds.
using Covers = std::map<std::string, Cover>;

// When each file was made, by its inode number. Together they know a file under any name.
using Births = std::map<uint64_t, int64_t>;

// Finds what must be hidden in one shared folder, as a walk passes through it.
class SecretSearch {
 public:
  // `hidden_before` are the inodes of the secrets that earlier runs found, wherever those runs moved them.
  SecretSearch(const Environment& environment, const Folder& top, const Workspace& rules, bool is_repository,
               Births hidden_before);

  // Removes the hidden folders from `entries`.
  void Visit(int folder, const std::string& path, std::vector<FolderEntry>& entries);
  // What git's index has of a secret file is in the history anyway, so the run sees that. It asks git.
  void ShowWhatGitHas();

  Covers covers;
  std::set<std::string> used_globs;  // Those of --hide that matched.

  // For the user: what is hidden.
  std::vector<std::string> Announced() const;
  const Births& hidden_inodes() const { return hidden_inodes_; }

 private:
  bool IsShown(const std::string& path) const;
  bool HideByGlob(int folder, const std::string& path, const FolderEntry& entry);
  bool WasHidden(int folder, const FolderEntry& entry) const;
  void HideSecret(int folder, const std::string& path, const FolderEntry& entry);
  void Hide(int folder, const std::string& path, const FolderEntry& entry);
  void ShowAs(const std::string& path, std::string_view blob);
  void Strip(int folder, const std::string& path, const FolderEntry& entry);

  const Environment* environment_;
  const Folder* top_;
  const Workspace* rules_;
  bool is_repository_;
  Births hidden_before_;
  Births hidden_inodes_;
  std::set<std::string> checkouts_;
  std::vector<std::string> hidden_by_name_;           // The files that are hidden for their names alone.
  std::map<std::string, std::string> announcements_;  // What to say instead of the path.
};

}  // namespace cordon::client
