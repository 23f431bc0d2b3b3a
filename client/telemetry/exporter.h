// Sends the caller's records to a collector. It only reads what runs have written, so no run waits for it,
// and the records themselves are its queue.
#pragma once

#include <map>

#include "client/runs/records.h"
#include "client/telemetry/collector.h"
#include "client/telemetry/run_trace.h"

namespace cordon::client {

struct SentPart {
  uint64_t lines = 0;
  bool is_whole = false;

  bool operator==(const SentPart&) const = default;
};
CORDON_FIELDS(SentPart, lines, is_whole)

// How much of each record one collector has had. It is stored.
struct ExportProgress {
  std::map<std::string, SentPart> runs;  // By id.

  bool operator==(const ExportProgress&) const = default;
};
CORDON_FORMAT(ExportProgress, ("export_progress", 1), runs)

class Exporter {
 public:
  // Throws if another is sending the caller's records to this collector.
  Exporter(Instance instance, Collector& collector);

  // Sends what is new. One record that fails does not hold back the rest, unless the collector is down.
  // Throws the first failure.
  Task<> SendNew();
  uint64_t spans_sent() const { return spans_sent_; }

 private:
  // A record, as far as it has been read.
  struct OpenRecord {
    LineReader reader;
    std::optional<RunTrace> trace;
    uint64_t lines = 0;
  };

  Task<> SendRun(const StoredRun& run);
  Task<> SendRest(const std::string& id, OpenRecord& record);
  void StoreProgress();

  Instance instance_;
  Collector* collector_;
  fs::path file_;
  Fd lock_;
  ExportProgress progress_;
  ExportProgress stored_;
  std::map<std::string, OpenRecord> live_;  // So that a quiet run costs the launcher nothing.
  uint64_t spans_sent_ = 0;
};

}  // namespace cordon::client
