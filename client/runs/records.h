// Reading a run's record and log. A `run` is a name, an id or "last".
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "client/runs/end_deadline.h"
#include "common/base/json.h"
#include "common/host/host_key.h"
#include "common/host/instance.h"
#include "common/protocol/launcher.h"

namespace cordon::client {

// The lines of a record or a log.
class LineReader {
 public:
  // With a deadline, it follows the file until the writer's lock has gone.
  explicit LineReader(Fd file, std::optional<EndDeadline> deadline = std::nullopt);

  // Unset if the run has no such file.
  static Task<std::optional<LineReader>> Open(Instance instance, std::string run, OpenStored::Part part,
                                              bool follow);

  // Some whole lines, without their newlines, or none at the end. A line that the log has trimmed holds a
  // NUL.
  Task<std::vector<std::string>> Read();
  // Gives each line to `take`, to the end.
  Task<> ForEach(std::function<void(std::string_view)> take);

 private:
  Fd file_;
  std::optional<EndDeadline> deadline_;
  std::string pending_;
};

Task<std::vector<json::value>> ReadRecord(Fd file);
Task<std::vector<json::value>> ReadRecord(Instance instance, std::string run);

// Returns the run's report once it has ended.
Task<json::object> WaitForRun(Instance instance, std::string run);

// This host's public key, in PEM.
Task<std::string> HostPublicKey(Instance instance);
// Throws if the run is live, or the file is no record. With no `key_pem`, the key is this host's.
Task<RecordVerdict> CheckRecord(Instance instance, Fd file, std::optional<std::string> key_pem);

}  // namespace cordon::client
