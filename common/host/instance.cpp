#include "common/host/instance.h"

#include <cstdlib>

namespace cordon {

Instance Instance::FromEnvironment() {
  const char* dir = std::getenv("CORDON_DIR");
  return {dir && *dir != '\0' ? fs::absolute(dir) : fs::path()};
}

void Instance::MakeFolders() const {
  MakeFolder(Runtime(), 0755);
  MakeFolder(State(), 0700);
}

fs::path SiblingProgram(std::string_view name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace cordon
