#pragma once

#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "cli/tty/output_path.h"
#include "common/base/owned.h"
#include "common/sys/fd.h"

namespace cordon::cli {

// Joins the caller's standard streams, those that are not a terminal, to pipes that the sandbox gets. The
// sandbox never holds the caller's own descriptors: gVisor would change their flags and ignore their offsets.
class PipedStreams : Immovable {
 public:
  explicit PipedStreams(OutputPath& output);
  ~PipedStreams() { Finish(); }

  const std::array<int, 3>& layout() const { return layout_; }
  // Output ends only when every copy of these is closed.
  std::vector<Fd> TakeSandboxEnds() { return std::move(sandbox_ends_); }
  // Passes on the rest of the output, and gives back the input that the command did not read. Returns whether
  // all output that had a reader reached it.
  bool Finish();

 private:
  std::atomic<bool> complete_ = true;
  Pipe stop_ = MakePipe();
  std::array<int, 3> layout_{};  // As StartCommand has it.
  std::vector<Fd> sandbox_ends_;
  std::vector<std::jthread> pumps_;
};

}  // namespace cordon::cli
