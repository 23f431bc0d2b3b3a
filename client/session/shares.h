#pragma once

#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/changes/carry_over.h"
#include "client/session/plan.h"
#include "client/workspace/guards.h"
#include "client/workspace/host_watch.h"
#include "client/workspace/survey.h"
#include "common/host/instance.h"

namespace cordon::client {

struct ShareOptions {
  std::vector<fs::path>
      policy_files;      // Where one lies in a folder that the run can write to, it may not change it.
  fs::path project;      // Whose caches the run has.
  fs::path home;         // If it keeps one.
  fs::path system;       // If it has root.
  fs::path system_base;  // If that has one.
  const CarryOver* carried = nullptr;
};

// The host's folders, made ready for a run: searched for secrets, and then copied into a base or guarded.
class Shares : Immovable {
 public:
  // It blocks.
  Shares(const Instance& instance, const RunPlan& plan, ShareOptions options);

  const std::vector<Share>& list() const { return shares_; }
  // As a RunRequest carries them.
  std::vector<Fd> TakeDescriptors() { return std::move(descriptors_); }
  // Until the launcher lists the run, only these locks keep its layers from being removed.
  void ReleaseLayers() { layer_locks_.clear(); }
  bool HasSystemBase() const { return !options_.system_base.empty(); }
  HostWatch* watch() { return watch_ ? &*watch_ : nullptr; }

  // After the run: sweeps an in-place workspace, and removes the bases that this run's has made needless.
  bool NeedsCleanUp() const { return !guards_.empty() || has_new_layer_; }
  void CleanUp(bool has_run, std::vector<std::string>& notices);

 private:
  enum class Mode : uint8_t { kReadOnly, kCopyOnWrite, kInPlace };
  struct Scan {
    Covers covers;
    std::vector<ListedFolder> listing;
    std::vector<std::string> announced;
  };

  void Add(const fs::path& path, Mode mode, bool is_repository = false);
  Scan Search(const Folder& top, Mode mode, bool is_repository);
  void AddLinkCovers(bool is_repository, const Folder& top, Covers& covers) const;
  void MakeBase(const Folder& top, Tree& tree, Scan& scan);
  void TakeNewBase(const Project& project, const Folder& top, Tree& tree, Scan& scan);
  void AddKeptFolders();
  void Announce();

  const Instance* instance_;
  const RunPlan* plan_;
  ShareOptions options_;
  std::vector<Share> shares_;
  std::vector<Fd> descriptors_;
  std::vector<Fd> layer_locks_;
  std::vector<Fd> cache_locks_;
  std::list<Guards> guards_;
  std::optional<HostWatch> watch_;
  std::vector<std::string> announced_;
  std::set<std::string> used_globs_;
  bool has_new_layer_ = false;
};

}  // namespace cordon::client
