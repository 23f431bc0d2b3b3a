#include "cli/reports/report.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/stored/report.h"

namespace cordon::cli {

ReportFile::ReportFile(const fs::path& path) : name_(path.filename()) {
  if (IsWithin(fs::absolute(path), "/dev") && !IsWithin(fs::absolute(path), "/dev/shm")) {
    stream_ = Open(path, O_WRONLY | O_APPEND);
    return;
  }
  folder_ = Open(fs::absolute(path).parent_path(), O_PATH | O_DIRECTORY);
  Check(faccessat(*folder_, ".", W_OK, 0), "write the report in {}",
        fs::absolute(path).parent_path().native());
  if (fs::is_directory(path)) Fail("{} is a folder; --report takes a file's name", path.native());
}

void ReportFile::Write(const RunEnded& ended) {
  if (!stream_) {
    // Made anew, because in a workspace the agent may have left a link of that name.
    unlinkat(*folder_, name_.c_str(), 0);
    stream_ = Fd(Check(openat(*folder_, name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
                       "create {}", name_));
  }
  WriteAll(*stream_, JsonLine(ReportOf(ended)), name_);
}

}  // namespace cordon::cli
