#include "client/journal/journal.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "client/host/launcher.h"
#include "common/base/text.h"
#include "common/protocol/document.h"

namespace cordon::client {
namespace {

// In a journal's folder, beside the slots of each tree.
constexpr const char* kJournal = "journal.json";
constexpr const char* kOldLedger = "ledger.json";
constexpr const char* kIsUndo = "undo";

fs::path LedgerOf(const Project& project, const Journal& journal) {
  return project.Applied() / (journal.run + ".json");
}

fs::path SlotsOf(const fs::path& folder, size_t tree) { return folder / std::to_string(tree); }

// A folder that the user has removed or replaced since must not block the project for good.
bool IsStillThere(const TreeSwap& tree) {
  const Fd folder(open(tree.path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return folder && FolderIdentity(*folder) == tree.inode;
}

// Without its slots, a journal takes no file back again.
void Discard(const fs::path& folder) {
  if (fs::exists(folder / kJournal)) {
    const Journal journal = Journal::Parse(ReadFile(folder / kJournal));
    for (const TreeSwap& tree : journal.trees) {
      if (IsStillThere(tree)) tree.RemoveSlots();
    }
    fs::remove(folder / kJournal);
  }
  RemoveTree(folder);
}

void RevertPending(const Environment& environment, const Project& project, int lock, const Journal& journal) {
  const fs::path folder = project.Pending();
  for (const TreeSwap& tree : journal.trees) {
    if ((tree.inode & kRemoteMark) != 0 && !IsStillThere(tree)) {
      Fail(Code::kNotFound, "an apply to {} was cut off; mount that again, so that it can be taken back",
           tree.path);
    }
  }
  for (const RepositorySteps& repository : journal.repositories | std::views::reverse)
    repository.Revert(environment, lock);
  for (size_t index = 0; index < journal.trees.size(); ++index) {
    if (!IsStillThere(journal.trees[index])) continue;
    journal.trees[index].FetchSlots(SlotsOf(folder, index));
    journal.trees[index].Revert(fs::exists(folder / kIsUndo));
  }
  fs::remove(LedgerOf(project, journal));
  if (fs::exists(folder / kOldLedger)) fs::create_hard_link(folder / kOldLedger, LedgerOf(project, journal));
  Discard(folder);
}

// It may fail, as on a full disk. The slots then stay where they are, and serve as well.
void StowSlots(const Project& project, const Journal& journal) {
  for (size_t index = 0; index < journal.trees.size(); ++index) {
    try {
      const TreeSwap& tree = journal.trees[index];
      fs::exists(SlotsOf(project.Undo(), index)) ? tree.RemoveSlots()
                                                 : tree.StowSlots(SlotsOf(project.Undo(), index));
    } catch (const std::exception&) {
      continue;
    }
  }
  fs::remove(project.path() / "stowing");
}

}  // namespace

Journal Journal::Parse(std::string_view bytes) {
  auto journal = Deserialized<Journal>(bytes);
  const auto is_sound = [](const TreeSwap& tree) {
    return IsPlainPath(tree.staging) && std::ranges::all_of(tree.paths, IsPlainPath, &PathSwap::path);
  };
  if (!IsMadeOf(journal.run, "") || !std::ranges::all_of(journal.trees, is_sound))
    Fail(Code::kDamaged, "the journal of the last apply is damaged");
  return journal;
}

void Transact(const Environment& environment, const Project& project, int lock, const Journal& journal,
              const std::function<void()>& work) {
  const fs::path folder = project.Pending();
  try {
    MakeFolder(folder, 0700);
    if (fs::exists(LedgerOf(project, journal)))
      fs::create_hard_link(LedgerOf(project, journal), folder / kOldLedger);
    WriteFile(project.path() / "stowing", "");
    StoreFile(folder / kJournal, Serialized(journal));
    work();
    Discard(project.Undo());
    fs::rename(folder, project.Undo());  // From here on, it is applied.
  } catch (const std::exception& error) {
    try {
      fs::exists(folder / kJournal) ? RevertPending(environment, project, lock, journal) : RemoveTree(folder);
    } catch (const std::exception& second) {
      Fail(Failure::Of(error).code,
           "{}; taking the apply back failed too ({}), so fix that and run: cordon undo", error.what(),
           second.what());
    }
    const Failure failure = Failure::Of(error);
    throw Error(failure.code, "nothing is applied: " + failure.message, failure.facts);
  }
  fsync(*Open(project.path(), O_RDONLY));
  StowSlots(project, journal);
}

void FinishInterrupted(const Environment& environment, const Project& project, int lock) {
  if (fs::exists(project.Pending() / kJournal)) {
    const bool is_undo = fs::exists(project.Pending() / kIsUndo);
    const Journal journal = Journal::Parse(ReadFile(project.Pending() / kJournal));
    RevertPending(environment, project, lock, journal);
    environment.Notify(fmt::format("an {} of run {} was interrupted; {}", is_undo ? "undo" : "apply",
                                   journal.run,
                                   is_undo ? "it is now finished" : "what it had done is taken back"));
  }
  RemoveTree(project.Pending());
  if (fs::exists(project.path() / "stowing") && fs::exists(project.Undo() / kJournal))
    StowSlots(project, Journal::Parse(ReadFile(project.Undo() / kJournal)));
}

Journal UndoLastApply(const Instance& instance, const Environment& environment, const Project& project,
                      int lock, const UndoOptions& options) {
  if (fs::exists(project.Pending() / kJournal)) {
    Journal interrupted = Journal::Parse(ReadFile(project.Pending() / kJournal));
    FinishInterrupted(environment, project, lock);
    return interrupted;
  }
  if (!fs::exists(project.Undo() / kJournal))
    Fail(Code::kNotFound, "there is no apply to take back in this project");
  RemoveTree(project.Pending());
  Journal journal = Journal::Parse(ReadFile(project.Undo() / kJournal));
  if (!options.run.empty() && options.run != journal.run) {
    Fail(Code::kConflict, "nothing is taken back, as the last apply in this project is of run {}",
         journal.run);
  }
  WriteFile(project.path() / "stowing", "");
  std::vector<std::string> changed;
  for (size_t index = 0; index < journal.trees.size(); ++index) {
    journal.trees[index].FetchSlots(SlotsOf(project.Undo(), index));
    std::ranges::move(journal.trees[index].ChangedSince(), std::back_inserter(changed));
  }
  for (const RepositorySteps& repository : journal.repositories)
    std::ranges::move(repository.ChangedSince(environment), std::back_inserter(changed));
  if (!changed.empty()) {
    StowSlots(project, journal);
    Fail(Code::kConflict, "nothing is taken back, as you have changed these since the apply: {}",
         FirstFew(changed, 10));
  }
  if (!MarkRunApplied(instance, journal.run, journal.was_applied) && !options.may_lose_work) {
    StowSlots(project, journal);
    Fail(Code::kConflict,
         "nothing is taken back, as run {} has been removed and your folder has the only copy of its work; "
         "--force takes it back anyway",
         journal.run);
  }
  WriteFile(project.Undo() / kIsUndo, "");
  fs::rename(project.Undo(), project.Pending());
  RevertPending(environment, project, lock, journal);
  return journal;
}

bool MarkRunApplied(const Instance& instance, const std::string& run, std::optional<std::string> applied) {
  try {
    ResultOf(AskLauncher<Ok>(instance, StartDaemons::kIfRoot, MarkApplied{run, std::move(applied)}));
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    return false;
  }
}

}  // namespace cordon::client
