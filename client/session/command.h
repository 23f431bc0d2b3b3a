#pragma once

#include <atomic>
#include <functional>

#include "cli/tty/output.h"
#include "client/session/log.h"
#include "client/session/output_filter.h"
#include "common/base/owned.h"
#include "common/policy/policy.h"

namespace cordon::cli {

// What a command's output passes through on its way to the caller or the log: the limit, and the filter.
class OutputPath : Immovable {
 public:
  OutputPath() = default;
  // `stop` is called, on any thread, with the reason for ending the run. `log` may be null.
  OutputPath(const Policy& policy, LogWriter* log, std::function<void(const std::string&)> stop);

  // Whether it has called `stop`. That may be after the command has exited.
  bool HasStopped() const { return stopped_; }
  bool IsLogged() const { return log_ != nullptr; }
  // Copies until `from` ends, no one reads `to`, or `quit` is readable and `from` is not. Returns false if
  // some was lost for another reason.
  bool Pump(int from, int to, int quit = -1);

 private:
  void Take(std::string_view bytes, OutputFilter& filter, int to);
  void Deliver(int to, std::string_view bytes);

  std::shared_ptr<const CredentialShapes> shapes_;  // Null: nothing is masked.
  bool stops_ = false;
  std::optional<uint64_t> limit_;
  LogWriter* log_ = nullptr;
  std::function<void(const std::string&)> stop_;
  std::atomic<uint64_t> total_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace cordon::cli
