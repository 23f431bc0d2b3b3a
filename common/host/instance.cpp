#include "common/host/instance.h"

#include <cstdlib>

namespace cordon {

Instance Instance::FromEnvironment() {
  const char* dir = std::getenv("CORDON_DIR");
  return {dir && *dir != '\0' ? fs::absolute(dir) : fs::path()};
}

void Instance::MakeFolders() const {
  MakeFolder(Runtime(), 0755);
  // A user passes through the state to their own projects, so the records are closed first.
  if (!fs::exists(State())) MakeFolder(State(), 0700);
  MakeFolder(State() / "records", 0700);
  MakeFolder(Projects(0).parent_path(), 0711);
  MakeFolder(State(), 0711);
}

fs::path SiblingProgram(std::string_view name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace cordon
