#include "client/saved/saved_run.h"

#include <sys/file.h>
#include <unistd.h>

#include "client/workspace/project.h"
#include "common/base/text.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr const char* kRecipe = "recipe.json";

}  // namespace

SavedRun SavedRun::Draft(const Instance& instance, const fs::path& project) {
  const Project own(instance, project);
  const Fd lock = own.Lock();  // Against a sweep, until the draft has its own.
  const fs::path folder = own.Saved() / ("draft-" + RandomHex(8));
  MakeFolder(folder, 0700);
  return SavedRun(folder);
}

std::map<std::string, fs::path> SavedRun::All(const Instance& instance) {
  std::map<std::string, fs::path> folders;
  std::error_code absent;
  for (const fs::path& project :
       fs::directory_iterator(fs::canonical(instance.Projects(geteuid()), absent), absent)) {
    for (const fs::path& folder : fs::directory_iterator(project / Project::kSaved, absent))
      folders[folder.filename()] = folder;
  }
  return folders;
}

fs::path SavedRun::Find(const Instance& instance, const std::string& id) {
  const auto folders = All(instance);
  if (!folders.contains(id)) {
    Fail(Code::kNotFound,
         "nothing of run {} is saved for you: a later run has resumed it, or it had no agent, workspace, "
         "--root or --keep-home",
         id);
  }
  return folders.at(id);
}

SavedRun::SavedRun(fs::path folder)
    : folder_(std::move(folder)), lock_(Open(folder_, O_RDONLY | O_DIRECTORY)) {
  if (!TryLock(*lock_, LOCK_EX, After(kReplyLimit)) || !fs::exists(folder_))
    Fail(Code::kConflict, "another cordon command still holds this run, or is resuming it");
}

Recipe SavedRun::RecipeIn(const fs::path& folder) { return Deserialized<Recipe>(ReadFile(folder / kRecipe)); }

void SavedRun::AssignTo(const std::string& id, const Recipe& recipe) {
  const fs::path file = folder_ / kRecipe;
  // The first need not wait for the disk. A later one replaces what leads to a conversation.
  fs::exists(file) ? StoreFile(file, Serialized(recipe)) : WriteFile(file, Serialized(recipe), 0600);
  const fs::path assigned = folder_.parent_path() / id;
  fs::rename(folder_, assigned);
  folder_ = assigned;
}

void NoteIfCutShort(const Environment& environment, const fs::path& system) {
  if (fs::exists(system) && !StatusAt(AT_FDCWD, system / guest::kFinalSaveMark))
    environment.Notify("the run was ended before its last save, so its system may lack what it changed last");
}

}  // namespace cordon::client
