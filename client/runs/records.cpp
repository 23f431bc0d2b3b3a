#include "client/runs/records.h"

#include <unistd.h>

#include <algorithm>

#include "client/host/launcher.h"
#include "client/runs/stored_runs.h"
#include "common/base/text.h"
#include "common/stored/record.h"

namespace cordon::client {
namespace {

// A lock gives no descriptor to wait on, so it is tried at this interval.
constexpr std::chrono::milliseconds kLockInterval{25};
// How long a run's holder has to finish the log, once the record is sealed.
constexpr std::chrono::minutes kLogLimit{1};

}  // namespace

LineReader::LineReader(Fd file, std::optional<EndDeadline> deadline)
    : file_(std::move(file)), deadline_(std::move(deadline)) {}

Task<std::optional<LineReader>> LineReader::Open(Instance instance, std::string run, OpenStored::Part part,
                                                 bool follow) {
  std::optional<EndDeadline> deadline;
  if (follow) {
    const StoredRun stored = co_await FindStoredRun(instance, run);
    deadline.emplace(instance, run = stored.id);
  }
  Fd file = co_await OpenStoredFile(instance, run, part);
  if (!file) co_return std::nullopt;
  co_return LineReader(std::move(file), std::move(deadline));
}

Task<std::vector<std::string>> LineReader::Read() {
  while (true) {
    co_await WhenReadable(*file_);
    const bool may_grow = deadline_ && IsLocked(*file_);
    const off_t at = lseek(*file_, 0, SEEK_CUR);
    if (lseek(*file_, at, SEEK_DATA) > at) pending_ = '\0';
    std::string piece(64 * kKiB, '\0');
    piece.resize(Check(read(*file_, piece.data(), piece.size()), "read the run's file"));
    if (piece.empty() && !may_grow) co_return std::vector<std::string>();
    if (piece.empty()) {
      co_await deadline_->Check();
      co_await Sleep(2 * kLockInterval);
    }
    pending_ += piece;
    if (!piece.contains('\n')) continue;
    const std::string text = std::move(pending_);
    const auto lines = Split(text, '\n');
    pending_ = lines.back();
    co_return std::vector<std::string>(lines.begin(), lines.end() - 1);
  }
}

Task<> LineReader::ForEach(std::function<void(std::string_view)> take) {
  for (auto lines = co_await Read(); !lines.empty();) {
    std::ranges::for_each(lines, take);
    lines = co_await Read();
  }
}

Task<std::vector<json::value>> ReadRecord(Fd file) {
  co_return co_await OffLoop([&] { return ParseRecord(ReadAll(*file, "the record")); });
}

Task<std::vector<json::value>> ReadRecord(Instance instance, std::string run) {
  Fd file = co_await OpenStoredFile(instance, run, OpenStored::Part::kRecord);
  co_return co_await ReadRecord(std::move(file));
}

Task<json::object> WaitForRun(Instance instance, std::string run) {
  const StoredRun stored = co_await FindStoredRun(instance, run);
  // Both are locked until their writers have finished.
  Fd record = co_await OpenStoredFile(instance, stored.id, OpenStored::Part::kRecord);
  const Fd log = co_await OpenStoredFile(instance, stored.id, OpenStored::Part::kLog);
  for (EndDeadline deadline(instance, stored.id); record && IsLocked(*record);) {
    co_await deadline.Check();
    co_await Sleep(kLockInterval);
  }
  for (const auto limit = After(kLogLimit); log && IsLocked(*log) && Clock::now() < limit;)
    co_await Sleep(kLockInterval);

  std::vector<json::value> lines = co_await ReadRecord(std::move(record));
  for (json::value& line : lines) {
    if (TextOf(Field(line, "kind")) != "exit") continue;
    for (const auto key : Split("seq time_ms kind hash", ' ')) line.as_object().erase(key);
    co_return std::move(line.as_object());
  }
  Fail(Code::kPeerGone, "the run was cut off by a crash");
}

Task<std::string> HostPublicKey(Instance instance) {
  TextReply reply = co_await AskLauncher<TextReply>(instance, StartDaemons::kIfRoot, KeyQuery());
  co_return std::move(reply.text);
}

Task<RecordVerdict> CheckRecord(Instance instance, Fd file, std::optional<std::string> key_pem) {
  if (IsLocked(*file)) Fail(Code::kRunIsLive, "the run is live, and its record is sealed when it ends");
  if (!key_pem) key_pem = co_await HostPublicKey(instance);
  co_return co_await OffLoop([&] {
    const std::string record = ReadAll(*file, "the record");
    if (!record.empty() && !record.contains("\"seq\":"))
      Fail("that file is not a record; `cordon audit --json RUN` prints one");
    return VerifyRecord(record, HostKey::FromPublicPem(*key_pem));
  });
}

}  // namespace cordon::client
