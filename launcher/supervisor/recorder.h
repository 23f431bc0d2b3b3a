#pragma once

#include "common/base/owned.h"
#include "common/protocol/messages.h"
#include "launcher/host/context.h"

namespace cordon::launcher {

// Writes a run's record, and keeps its summary. Whatever cannot be written throws, which ends the run.
class Recorder : Immovable {
 public:
  Recorder(const Context& context, const RunInfo& info, const Policy& policy);

  const fs::path& folder() const { return folder_; }
  RunEnded& summary() { return summary_; }
  const std::string& last_refusal() const { return last_refusal_; }

  // Takes what the gateway or the netplane reports.
  void Take(const Message& event);
  void Write(const std::string& kind, const json::object& fields);
  // Writes the summary and the seal, and lets those who wait for the run go on.
  void Seal();
  // Whatever is slow, for after the caller has its answer.
  void Flush() const;

 private:
  struct Allowance {
    uint64_t bytes = 0;
    uint64_t left_out = 0;
  };

  void Append(std::string_view kind, const json::object& fields);

  const Context* context_;
  fs::path folder_;
  Fd file_;
  Chain chain_;
  std::map<std::string, Allowance> by_kind_;
  RunEnded summary_;
  std::string last_refusal_;
};

}  // namespace cordon::launcher
