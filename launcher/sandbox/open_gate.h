#pragma once

#include <vector>

#include "common/sys/files.h"

namespace cordon::launcher {

// Holds up every attempt to open a folder or what is directly in it, and so keeps gVisor from all below.
// With it, a command can start while a large workspace is still being searched for files to hide.
class OpenGate {
 public:
  explicit OpenGate(fs::path folder);

  // Call before the entry is covered. An attempt that is already held up would get at what lies beneath.
  void Bar(const std::string& name);
  void Lift();

  // Once it is lifted: readable when there are attempts to answer.
  int fd() const { return lifted_ ? *group_ : -1; }
  void Answer();

 private:
  fs::path folder_;
  Fd group_;
  std::vector<Fd> barred_;
  bool lifted_ = false;
};

}  // namespace cordon::launcher
