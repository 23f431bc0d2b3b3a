#include "launcher/supervisor/recorder.h"

#include <sys/file.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/stored/report.h"
#include "launcher/host/store.h"
#include "launcher/supervisor/tally.h"

namespace cordon::launcher {
namespace {

// Each kind has its own, so that a flood of one hides nothing of another.
constexpr uint64_t kBytesOfOneKind = 8 * kMiB;

StoredRun StoredFormOf(const RunInfo& info) { return {info.id, info.name, info.owner, info.started_ms}; }

void AddTo(Counters& counters, const LlmCall& call) {
  ++counters.llm_calls;
  counters.tokens += call.usage.Tokens();
  counters.micro_dollars += static_cast<uint64_t>(std::clamp(call.usd * 1e6, 0.0, 1e12));
}

}  // namespace

Recorder::Recorder(const Context& context, const RunInfo& info, const Policy& policy)
    : context_(&context),
      folder_(Store(context).FolderOf(StoredFormOf(info))),
      file_(Store(context).Begin(StoredFormOf(info))),
      summary_{.id = info.id} {
  // An argument or a variable's value may be a prompt, or a secret that Cordon was not told of.
  GatewaySetup recorded{policy};
  for (auto& [name, value] : recorded.policy.env) value.clear();
  for (std::string& pattern : recorded.policy.output.patterns) pattern.clear();
  Append("start", {{"version", kRecordVersion},
                   {"id", info.id},
                   {"name", info.name},
                   {"owner", info.owner},
                   {"address", info.address},
                   {"program", info.command.empty() ? "" : info.command.front()},
                   {"warm", info.warm},
                   {"policy", FieldsOf(recorded)["policy"]}});
}

void Recorder::Append(std::string_view kind, const json::object& fields) {
  const std::string line = chain_.Append(kind, fields);
  WriteAll(*file_, line, "the run's record");
  by_kind_[std::string(kind)].bytes += line.size();
}

void Recorder::Write(const std::string& kind, const json::object& fields) {
  Allowance& allowance = by_kind_[kind];
  if (allowance.bytes < kBytesOfOneKind) {
    Append(kind, fields);
  } else if (allowance.left_out++ == 0) {
    Append("overflow", {{"of", kind}});
  }
}

void Recorder::Take(const Message& event) {
  json::object fields = FieldsOf(event);
  if (const auto* access = std::get_if<Access>(&event)) {
    if (std::ranges::count(Split("name connection request ask repository", ' '), access->kind) == 0)
      Fail("the gateway sent an unexpected message");
    Write(access->kind, fields);
    return;
  }
  if (std::holds_alternative<PacketDropped>(event)) {
    Write("drop", fields);
    return;
  }
  Tally(event, summary_);
  if (const auto* refusal = std::get_if<Refusal>(&event)) {
    last_refusal_ = refusal->subject;
    ++context_->counters->refusals;
    fields.erase("count");
    Write("refusal", fields);
    return;
  }
  const auto* call = std::get_if<LlmCall>(&event);
  if (call) AddTo(*context_->counters, *call);
  Write(call ? "llm" : "push", fields);
}

void Recorder::Seal() {
  const OnExit unlock([this] { flock(*file_, LOCK_UN); });
  json::object ending = ReportOf(summary_);
  for (const auto& [kind, allowance] : by_kind_) {
    if (allowance.left_out == 0) continue;
    ending.emplace("left_out", json::object()).first->value().as_object()[kind] = allowance.left_out;
  }
  Append("exit", ending);
  Append("seal", {{"signature", context_->key.Sign(chain_.hash())}});
  Store(*context_).Close(folder_);
}

void Recorder::Flush() const { fdatasync(*file_); }

}  // namespace cordon::launcher
