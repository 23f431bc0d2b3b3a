#pragma once

#include <mutex>
#include <string>

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "common/base/owned.h"

namespace cordon::cli {

// Cordon's own lines on stderr while it holds a command. If nobody reads stderr, they are kept for later, so
// that the command's signals and limits are still attended to.
class Notices : Immovable {
 public:
  // OwnEnvironment, with its notices coming here.
  client::Environment Environment();

  void Add(const std::string& line);
  // Keeps all further lines for Flush, as the terminal is about to be put back.
  void Hold() { is_held_ = true; }
  bool empty() const { return pending_.empty(); }
  // Unless it is `patient`, it soon gives up on a reader who does not keep up.
  Task<> Flush(bool patient);

 private:
  std::mutex adding_;  // A worker thread may have a notice too.
  std::string pending_;
  bool is_held_ = false;
};

}  // namespace cordon::cli
