#include "client/session/shares.h"

#include <sys/file.h>

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "client/journal/journal.h"
#include "client/workspace/base_store.h"
#include "client/workspace/secret_files.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "common/protocol/document.h"
#include "common/sys/tree_walk.h"

namespace cordon::client {
namespace {

// The secret files that runs in place have found, since such a run can move their folders to where no one
// looks.
struct HiddenInodes {
  std::map<std::string, int64_t> births;
};
CORDON_FORMAT(HiddenInodes, ("hidden_inodes", 1), births)

Births ReadHiddenInodes(const fs::path& file) {
  const std::string text = ReadSmallFile(AT_FDCWD, file);
  const HiddenInodes stored = text.empty() ? HiddenInodes() : Deserialized<HiddenInodes>(text);
  Births births;
  for (const auto& [inode, birth] : stored.births) births[std::stoull(inode)] = birth;
  return births;
}

// Git takes this lock to switch branches, and then replaces the index.
std::string CheckoutStamp(const Folder& top) {
  const auto index = StatusAt(top.fd(), ".git/index");
  return StatusAt(top.fd(), ".git/index.lock") ? RandomHex(4)
                                               : std::to_string(index ? Nanoseconds(index->st_ctim) : 0);
}

// Git fails on a tracked file that it cannot read, unless the index says to pass over it.
void SkipHiddenInIndex(const Environment& environment, const Folder& top, Covers& covers) {
  const Fd index = top.TryOpen(".git/index", O_RDONLY | O_NONBLOCK);
  if (!index || covers.contains(".git") || covers.contains(".git/index")) return;
  const ScratchRepository scratch(environment,
                                  RepositoryFormat::Of(environment, ReadSmallFile(top.fd(), ".git/config")));
  WriteFile(scratch.path() / "index", ReadAll(*index, "git's index"));
  const std::string tracked = scratch.git().Ask({"ls-files", "-z"}).value_or("");
  std::string hidden;
  for (const std::string_view file : Items(tracked)) {
    std::string path(file);
    while (!path.empty() && !(covers.contains(path) && covers[path].kind == Cover::Kind::kHidden))
      path = ParentOf(path);
    if (!path.empty()) hidden.append(file).push_back('\0');
  }
  if (!hidden.empty() && scratch.git().Ask({"update-index", "--skip-worktree", "-z", "--stdin"}, hidden))
    covers[".git/index"] = {".git/index", Cover::Kind::kReplaced, ReadFile(scratch.path() / "index")};
}

}  // namespace

Shares::Shares(const Instance& instance, const RunPlan& plan, ShareOptions options)
    : instance_(&instance), plan_(&plan), options_(std::move(options)) {
  const Policy& policy = plan.policy();
  for (fs::path& file : options_.policy_files) file = fs::weakly_canonical(plan.environment().Absolute(file));
  const Mode mode = policy.workspace.in_place ? Mode::kInPlace : Mode::kCopyOnWrite;
  if (!policy.workspace.path.empty()) Add(policy.workspace.path, mode);
  if (plan.linked()) Add(plan.linked()->common, mode, true);
  for (size_t i = 0; i < policy.mounts.size(); ++i) {
    const Mount& mount = policy.mounts[i];
    Fd opened = Open(mount.source, O_PATH);
    const bool is_folder = S_ISDIR(StatusOf(*opened).st_mode);
    if (mount.writable && !is_folder)
      Fail("only a folder can be mounted writable, and {} is none", mount.source);
    // The launcher refuses /proc and its kind, which have no blocks.
    if (is_folder && i < plan.users_mounts() && (mount.writable || fs::space(mount.source).capacity > 0)) {
      Add(fs::canonical(mount.source), mount.writable ? Mode::kCopyOnWrite : Mode::kReadOnly);
    } else {
      shares_.push_back(
          {{mount.source}, i < plan.users_mounts() ? std::vector<Cover>() : ToolchainCovers(mount.source)});
      descriptors_.push_back(std::move(opened));
    }
  }
  AddKeptFolders();
  Announce();
}

void Shares::AddKeptFolders() {
  const auto add = [&](const fs::path& folder) {
    MakeFolder(folder, 0700);
    shares_.push_back({{folder}});
    descriptors_.push_back(Open(folder, O_RDONLY | O_DIRECTORY));
  };
  for (const Cache& cache : plan_->policy().caches) {
    const Project project(*instance_, options_.project);
    const Fd lock = project.Lock();
    add(project.Caches() / cache.name);
    Check(flock(*cache_locks_.emplace_back(Open(project.Caches() / cache.name, O_RDONLY)), LOCK_SH),
          "lock a cache");
  }
  if (plan_->policy().KeepsHome()) add(options_.home);
  if (plan_->policy().root) add(options_.system);
  if (HasSystemBase()) add(options_.system_base);
}

void Shares::Add(const fs::path& path, Mode mode, bool is_repository) {
  descriptors_.push_back(Open(path, (mode == Mode::kReadOnly ? O_PATH : O_RDONLY) | O_DIRECTORY));
  const Folder top(path);
  Tree tree{path, FolderIdentity(top.fd()), is_repository};
  Scan scan;
  if (mode == Mode::kCopyOnWrite) {
    MakeBase(top, tree, scan);
  } else {
    scan = Search(top, mode, is_repository);
  }
  std::string prefix = path == plan_->policy().workspace.path ? "" : path.native();
  if (is_repository) prefix = ".git";
  for (const std::string& name : scan.announced) {
    const size_t start = name.starts_with("the credentials in ") ? name.find(" in ") + 4 : 0;
    announced_.push_back(name.substr(0, start) + Below(prefix, name.substr(start)));
  }
  Share& share = shares_.emplace_back(std::move(tree));
  for (auto& [below, cover] : scan.covers) share.covers.push_back(std::move(cover));
}

Shares::Scan Shares::Search(const Folder& top, Mode mode, bool is_repository) {
  const Environment& environment = plan_->environment();
  Workspace rules = plan_->policy().workspace;
  rules.in_place = mode == Mode::kInPlace;
  const fs::path remembered = Project::FolderOf(*instance_, top.path()) / "hidden.json";
  SecretSearch search(environment, top, rules, is_repository, ReadHiddenInodes(remembered));
  Guards* guards =
      rules.in_place ? &guards_.emplace_back(environment, top.path(), rules.protect, rules.path) : nullptr;
  HostWatch* watch = rules.in_place && !is_repository ? &watch_.emplace(top.path()) : nullptr;

  Scan scan;
  const auto state = RelativeTo(top.path(), fs::weakly_canonical(instance_->State()));
  TreeWalk{[&](int folder, const std::string& walked, std::vector<FolderEntry>& entries) {
    const std::string path = walked.empty() ? walked : walked.substr(1);
    if (path == state || LastName(path).starts_with(kOwnPrefix)) {
      // The slots of an apply may hold anything. No base has them.
      if (path == state || mode != Mode::kCopyOnWrite) search.covers[path] = {path};
      entries.clear();
      return;
    }
    if (mode == Mode::kCopyOnWrite) scan.listing.push_back({path, entries});
    search.Visit(folder, path, entries);
    if (guards) guards->Visit(folder, path, entries, search.covers);
    if (watch) watch->Add(path);
  }}.From(top.fd());
  search.ShowWhatGitHas();

  for (const fs::path& file : options_.policy_files) {
    if (guards) guards->Guard(file, search.covers);
  }
  if (guards && !search.hidden_inodes().empty()) {
    const Project project(*instance_, top.path());
    const Fd lock = project.Lock();
    HiddenInodes stored;
    for (const auto& [inode, birth] : search.hidden_inodes()) stored.births[std::to_string(inode)] = birth;
    ReplaceFile(remembered, Serialized(stored));
  }
  scan.announced = search.Announced();
  scan.covers = std::move(search.covers);
  used_globs_.merge(search.used_globs);
  AddLinkCovers(is_repository, top, scan.covers);
  return scan;
}

// A linked repository has another path inside, so what names that path, or is named from there, is replaced.
void Shares::AddLinkCovers(bool is_repository, const Folder& top, Covers& covers) const {
  const auto& linked = plan_->linked();
  if (linked && top.path() == plan_->policy().workspace.path) {
    covers[".git"] = {".git", Cover::Kind::kReplaced,
                      fmt::format("gitdir: {}/{}\n", guest::kGitDir, linked->own)};
  }
  if (!is_repository || !linked->own.empty()) return;
  const std::string config = covers.contains("config") && covers["config"].kind == Cover::Kind::kReplaced
                                 ? covers["config"].content
                                 : ReadSmallFile(top.fd(), "config");
  covers["config"] = {"config", Cover::Kind::kReplaced,
                      fmt::format("{}\n[core]\n\tworktree = {}\n", config, guest::kWork)};
}

void Shares::TakeNewBase(const Project& project, const Folder& top, Tree& tree, Scan& scan) {
  const Environment& environment = plan_->environment();
  // A base that was taken while git switched branches would be a mix of both.
  constexpr int kTries = 4;
  for (int tries = 1; tries <= kTries; ++tries) {
    const std::string checkout = CheckoutStamp(top);
    scan = Search(top, Mode::kCopyOnWrite, tree.is_repository);
    if (!plan_->policy().workspace.hide.empty()) SkipHiddenInIndex(environment, top, scan.covers);
    const Survey survey = Survey::Take(environment, top, scan.listing, tree.is_repository, scan.covers);
    StoredBase base;
    try {
      base = StoreBase(environment, project, top, survey, scan.covers);
    } catch (const Error& error) {
      if (error.code() != Code::kConflict || tries == kTries) throw;
      continue;
    }
    has_new_layer_ = has_new_layer_ || base.is_new;
    tree.layers = std::move(base.layers);
    tree.live = survey.live;
    if (checkout == CheckoutStamp(top)) break;
  }
}

void Shares::MakeBase(const Folder& top, Tree& tree, Scan& scan) {
  const Environment& environment = plan_->environment();
  RefuseMountsBelow(top.path(), tree.path);
  const Project project(*instance_, top.path());
  const Fd lock = project.Lock();
  FinishInterrupted(environment, project, *lock);

  if (const Tree* earlier = options_.carried ? options_.carried->BaseOf(tree.path) : nullptr) {
    tree = *earlier;
    scan = Search(top, Mode::kCopyOnWrite, tree.is_repository);  // The live folders may have new secrets.
  } else {
    TakeNewBase(project, top, tree, scan);
  }
  for (const fs::path& file : options_.policy_files) {
    if (const auto policy = RelativeTo(top.path(), file))
      scan.covers.try_emplace(*policy, *policy, Cover::Kind::kReadOnly);
  }

  tree.protect = plan_->policy().workspace.protect;
  std::set<std::string> masked(tree.masked.begin(), tree.masked.end());
  for (const auto& [path, cover] : scan.covers) masked.insert(path);
  tree.masked.assign(masked.begin(), masked.end());
  // The base has the replacements, except in a live folder.
  std::erase_if(scan.covers, [&](const auto& entry) {
    return entry.second.kind == Cover::Kind::kReplaced &&
           std::ranges::none_of(tree.live,
                                [&](const std::string& live) { return IsAtOrBelow(entry.first, live); });
  });
  for (const Layer& layer : tree.layers) {
    descriptors_.push_back(Open(layer.path, O_PATH | O_DIRECTORY));
    Check(flock(*layer_locks_.emplace_back(Open(layer.path, O_RDONLY)), LOCK_SH), "lock the base");
  }
}

void Shares::Announce() {
  const Environment& environment = plan_->environment();
  const auto& hide = plan_->policy().workspace.hide;
  std::ranges::sort(announced_);
  if (!announced_.empty()) {
    environment.Notify(
        fmt::format("hiding {}{}", FirstFew(announced_, 5), hide.empty() ? "; --show GLOB shows them" : ""));
  }
  for (const std::string& glob : hide) {
    if (used_globs_.contains(glob)) continue;
    environment.Notify(
        fmt::format("--hide {} matches nothing; a glob with a slash starts at the top of the workspace",
                    glob.substr(glob.starts_with('/') ? 1 : 0)));
  }
}

void Shares::CleanUp(bool has_run, std::vector<std::string>& notices) {
  ReleaseLayers();
  watch_.reset();
  std::exception_ptr failure;
  for (Guards& guards : guards_) {
    try {
      if (has_run) guards.Sweep(notices);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  try {
    if (has_new_layer_) SweepProjects(*instance_);
  } catch (const std::exception&) {
    return;  // The next run, `rm` or `prune` tries again.
  }
}

}  // namespace cordon::client
