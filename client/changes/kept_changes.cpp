#include "client/changes/kept_changes.h"

#include <unistd.h>

#include <algorithm>

#include "client/changes/first_format.h"
#include "client/host/launcher.h"
#include "client/journal/journal.h"
#include "common/protocol/document.h"

namespace cordon::client {
namespace {

std::optional<Folder> TryOpenTreeFolder(const Tree& tree) {
  try {
    return OpenTreeFolder(tree.path, tree.inode);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::function<Bytes()> ExtentOpener(int file, uint64_t offset, uint64_t size) {
  return [=] { return Bytes{{file, offset, size}}; };
}

// If a crash left the changes on the run's disk, the launcher needs the folders to capture them.
Task<std::vector<Fd>> FetchFiles(Instance instance, std::string run) {
  LauncherChannel launcher = co_await ConnectToLauncher(instance, StartDaemons::kIfRoot);
  launcher.Post(OpenStored{run, OpenStored::Part::kChanges});
  auto answer = co_await ReceiveFromLauncher(launcher, kCaptureLimit);
  if (const auto* needed = answer ? answer->As<FoldersNeeded>() : nullptr) {
    std::vector<Fd> folders;
    folders.push_back(Open("/proc/self/ns/mnt", O_RDONLY));
    for (const Tree& tree : needed->trees) {
      folders.push_back(OpenTreeFolder(tree.path, tree.inode).Open("", O_RDONLY));
      for (const Layer& layer : tree.layers) folders.push_back(Open(layer.path, O_PATH | O_DIRECTORY));
    }
    launcher.Post(FoldersOpened{}, Borrow(folders));
    answer = co_await ReceiveFromLauncher(launcher, kCaptureLimit);
  }
  std::vector<Fd> files;
  launcher.Unwrap<Ok>(std::move(answer), &files);
  co_return files;
}

std::string ReadIfThere(const fs::path& file) { return fs::exists(file) ? ReadFile(file) : ""; }

}  // namespace

KeptTree::KeptTree(TreeChanges changed, int contents, const std::map<std::string, AppliedFile>& applied,
                   int applied_contents)
    : tree_(std::move(changed.tree)),
      folder_(TryOpenTreeFolder(tree_)),
      ours_(folder_ ? &*folder_ : nullptr),
      base_(tree_, folder_ ? &*folder_ : nullptr) {
  std::map<std::string, Edit> edits;
  for (const Change& change : changed.changes) {
    if (change.damaged) {
      damaged_.push_back(change.path);
      continue;
    }
    start_.Set(change.path, {change.before, base_.Opener(change.path)});
    after_.Set(change.path,
               {change.after, change.source.empty() ? ExtentOpener(contents, change.offset, change.after.size)
                                                    : base_.Opener(change.source)});
    if (!IsGitPath(change.path)) {
      edits[change.path] = {.source = change.source,
                            .modified_ns = change.modified_ns,
                            .link_group = change.link_group,
                            .contested = change.contested};
    }
  }
  for (const auto& [path, file] : applied) {
    if (!IsPlainPath(path) || IsGitPath(path))
      Fail(Code::kDamaged, "the list of what has been applied is damaged");
    Version version{file.state, file.offset ? ExtentOpener(applied_contents, *file.offset, file.state.size)
                                            : base_.Opener(file.source)};
    before_.Set(path, std::move(version));
    edits[path].contested = false;
  }
  const std::set<std::string> damaged(damaged_.begin(), damaged_.end());
  for (auto& [path, edit] : edits) {
    edit.path = path;
    edit.before = before_.At(path);
    edit.after = after_.At(path);
    if ((edit.contested || !edit.before.state.IsSame(edit.after.state)) && !damaged.contains(path))
      edits_.push_back(std::move(edit));
  }
}

const Folder& KeptTree::folder() const {
  if (!folder_) OpenTreeFolder(tree_.path, tree_.inode);
  return folder_.value();
}

KeptChanges::KeptChanges(Instance instance, Environment environment, StoredRun run, bool again, Moment moment)
    : instance_(std::move(instance)), environment_(std::move(environment)), run_(std::move(run)) {
  std::vector<Fd> files = moment == Moment::kShown && run_.is_live ? OpenShown() : std::vector<Fd>();
  is_as_shown_ = !files.empty();
  if (!is_as_shown_) files = ResultOf(FetchFiles(instance_, run_.id));
  Read(std::move(files), again);
}

KeptChanges::KeptChanges(Instance instance, Environment environment, std::vector<Fd> files)
    : instance_(std::move(instance)), environment_(std::move(environment)), run_{.id = "snapshot"} {
  Read(std::move(files), true);
}

void KeptChanges::Read(std::vector<Fd> files, bool again) {
  if (files.empty()) return;
  list_ = std::move(files.at(0));
  contents_ = std::move(files.at(1));
  Changes changes = ReadChanges(ReadAll(*list_, "the list of changes"), *contents_,
                                [](const std::string& path) { return TryOpenTreeFolder({path}); });
  if (changes.trees.empty()) return;
  fingerprint_ = changes.Fingerprint();
  project_.emplace(instance_, changes.trees.front().tree.path);
  if (fs::exists(project_->Pending())) FinishInterrupted(environment_, *project_, *project_->Lock());

  ledger_text_ = ReadIfThere(LedgerFile());
  ledger_ = StoredLedger();
  if (again) {
    ledger_.files.clear();
    for (auto& [git_dir, values] : ledger_.git)
      std::erase_if(values, [](const auto& entry) { return !entry.first.starts_with("branch/"); });
  }
  ledger_contents_ = Fd(open(LedgerContents().c_str(), O_RDONLY | O_CLOEXEC));
  for (TreeChanges& changed : changes.trees) {
    const auto& applied = ledger_.files[changed.tree.path];
    trees_.emplace_back(std::move(changed), *contents_, applied, *ledger_contents_);
  }
}

fs::path KeptChanges::ShownFile(const char* part) const {
  return Project::FolderOf(instance_, run_.work.project) / "applied" /
         fmt::format("{}.shown-{}", run_.id, part);
}

std::vector<Fd> KeptChanges::OpenShown() const {
  std::vector<Fd> files;
  for (const char* part : {"list", "contents"}) {
    if (!files.emplace_back(open(ShownFile(part).c_str(), O_RDONLY | O_CLOEXEC))) return {};
  }
  return files;
}

void KeptChanges::NoteShown() const {
  if (!run_.is_live || trees_.empty()) return;
  ForgetShown();
  CopyWhole(*contents_, ShownFile("contents"));
  ReplaceFile(ShownFile("list"), ReadAgain(*list_, "the list of changes"));
}

void KeptChanges::ForgetShown() const {
  for (const char* part : {"list", "contents"}) fs::remove(ShownFile(part));
}

bool KeptChanges::IsEmpty() const {
  // Git rewrites its index whenever it looks.
  return std::ranges::all_of(trees_, [](const KeptTree& tree) {
    return tree.damaged().empty() && std::ranges::all_of(tree.after().versions(), [&](const auto& entry) {
             return tree.IsGitPath(entry.first) && LastName(entry.first) == "index";
           });
  });
}

Ledger KeptChanges::StoredLedger() const {
  return ledger_text_.empty() ? Ledger() : Deserialized<Ledger>(ledger_text_);
}

bool KeptChanges::IsLedgerStale() const { return ReadIfThere(LedgerFile()) != ledger_text_; }

}  // namespace cordon::client
