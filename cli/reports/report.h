#pragma once

#include "common/protocol/run.h"
#include "common/sys/files.h"

namespace cordon::cli {

// `--report FILE`. It is opened before the run, so that a bad path costs nothing, and written after it.
class ReportFile {
 public:
  explicit ReportFile(const fs::path& path);
  void Write(const RunEnded& ended);

 private:
  Fd folder_;
  std::string name_;
  Fd stream_;  // If it is not a regular file: /dev/stderr, say.
};

}  // namespace cordon::cli
