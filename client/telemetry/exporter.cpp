#include "client/telemetry/exporter.h"

#include <sys/file.h>
#include <unistd.h>

#include <ranges>
#include <set>

#include "client/host/launcher.h"
#include "client/runs/stored_runs.h"
#include "client/workspace/project.h"
#include "common/stored/record.h"
#include "common/sys/checksum.h"

namespace cordon::client {

Exporter::Exporter(Instance instance, Collector& collector)
    : instance_(std::move(instance)),
      collector_(&collector),
      file_(TelemetryFolder(instance_) / (Checksum(collector.Address()) + ".json")) {
  MakeProjectsFolder(instance_);
  MakeFolder(file_.parent_path(), 0700);
  lock_ = Open(fs::path(file_).replace_extension("lock"), O_RDONLY | O_CREAT, 0600);
  if (flock(*lock_, LOCK_EX | LOCK_NB) < 0)
    Fail(Code::kConflict, "another command is already sending your records to {}", collector.Address());
  if (fs::exists(file_)) progress_ = stored_ = Deserialized<ExportProgress>(ReadFile(file_));
}

Task<> Exporter::SendNew() {
  const StoredQuery all;  // It must not undo a `cordon down`.
  const StoredRuns stored = co_await AskLauncher<StoredRuns>(instance_, StartDaemons::kNever, all);
  std::set<std::string> ids;
  for (const StoredRun& run : stored.runs) ids.insert(run.id);
  const OnExit note([this] { BestEffort([this] { StoreProgress(); }); });

  // A record that was removed while it was open can still be read to its end.
  while (true) {
    const auto gone =
        std::ranges::find_if(live_, [&](const auto& open) { return !ids.contains(open.first); });
    if (gone == live_.end()) break;
    auto taken = live_.extract(gone);
    co_await SendRest(taken.key(), taken.mapped());
  }
  std::erase_if(progress_.runs, [&](const auto& sent) { return !ids.contains(sent.first); });

  std::exception_ptr first_failure;
  // Newest first, so that an alarm does not wait behind old runs.
  for (const StoredRun& run : stored.runs | std::views::reverse) {
    if (progress_.runs[run.id].is_whole) continue;
    try {
      co_await SendRun(run);
    } catch (const Error& error) {
      live_.erase(run.id);  // It has been read further than it was sent.
      if (dynamic_cast<const UpstreamError*>(&error)) throw;
      if (!first_failure && error.code() != Code::kNotFound) first_failure = std::current_exception();
    }
  }
  StoreProgress();  // Here a failure is reported, which on the way out it is not.
  if (first_failure) std::rethrow_exception(first_failure);
}

Task<> Exporter::SendRun(const StoredRun& run) {
  // An ended run's is read afresh, as sealing it may have cut off a last line that was not whole.
  if (!run.is_live) live_.erase(run.id);
  if (!live_.contains(run.id)) {
    Fd file = co_await OpenStoredFile(instance_, run.id, OpenStored::Part::kRecord);
    if (!file) co_return;
    live_.emplace(run.id, OpenRecord{LineReader(std::move(file))});
  }
  co_await SendRest(run.id, live_.at(run.id));
  if (!run.is_live || progress_.runs[run.id].is_whole) live_.erase(run.id);
}

Task<> Exporter::SendRest(const std::string& id, OpenRecord& record) {
  SentPart& sent = progress_.runs[id];
  for (auto texts = co_await record.reader.Read(); !texts.empty();) {
    std::vector<Span> spans;
    bool is_sealed = false;
    for (const std::string& text : texts) {
      const bool is_new = ++record.lines > sent.lines;
      if (!is_new && record.trace) continue;
      for (const json::value& line : ParseRecord(text + "\n")) {
        if (!record.trace) record.trace.emplace(line);
        if (auto span = record.trace->SpanOf(line)) spans.push_back(std::move(*span));
        is_sealed = TextOf(Field(line, "kind")) == "seal";
      }
    }
    if (!spans.empty()) co_await collector_->Send(spans);
    spans_sent_ += spans.size();
    sent = {std::max(sent.lines, record.lines), is_sealed};
    texts = co_await record.reader.Read();
  }
}

void Exporter::StoreProgress() {
  if (progress_ == stored_) return;
  StoreFile(file_, Serialized(progress_));
  stored_ = progress_;
}

}  // namespace cordon::client
