#pragma once

#include <map>

#include "client/image/pinned_image.h"
#include "client/policy/flags.h"
#include "common/host/instance.h"
#include "common/protocol/document.h"

namespace cordon::client {

// How a run was asked for. This is a stored format.
struct Recipe {
  std::vector<PolicyLayer> layers;  // One for the first run, and one for each resume that added something.
  std::string program;              // Only if it had no arguments, as those may be a prompt or a secret.
  // The random part of each placeholder, which the kept home may hold. Only the run's own gateway takes one.
  std::map<std::string, std::string> tokens;
  PinnedImage image;
};
CORDON_FORMAT(Recipe, ("recipe", 1), layers, program, tokens, image)

// What is kept so that a run can be resumed: its recipe, its home and its system. It is in the caller's own
// folder for the project, under the run's id, and passes to each run that resumes it. One process holds it at
// a time.
class SavedRun {
 public:
  // For a run that has no id yet.
  static SavedRun Draft(const Instance& instance, const fs::path& project);
  // The folders of all the caller's, by id.
  static std::map<std::string, fs::path> All(const Instance& instance);
  // Throws if the run has none, or has been resumed.
  static fs::path Find(const Instance& instance, const std::string& id);
  explicit SavedRun(fs::path folder);

  Recipe ReadRecipe() const { return RecipeIn(folder_); }
  static Recipe RecipeIn(const fs::path& folder);
  void AssignTo(const std::string& id, const Recipe& recipe);

  const fs::path& folder() const { return folder_; }
  fs::path Home() const { return folder_ / "home"; }
  static fs::path SystemIn(const fs::path& folder) { return folder / "system"; }
  // What it and its forks have spent. It is a hard link that they share.
  fs::path Tallies() const { return folder_ / kTallies; }
  static constexpr const char* kTallies = "tallies-1";
  // Where a detached run's holder offers its terminal.
  static fs::path TerminalSocket(const fs::path& folder) { return folder / "terminal"; }

 private:
  fs::path folder_;
  Fd lock_;
};

// Tells the user if an ended run did not save its system at its end.
void NoteIfCutShort(const Environment& environment, const fs::path& system);

}  // namespace cordon::client
