#include "launcher/supervisor/recorder.h"

#include "common/stored/report.h"

namespace cordon::launcher {
namespace {

// Each kind has its own, so that a flood of one hides nothing of another.
constexpr uint64_t kBytesOfOneKind = 8 * kMiB;

}  // namespace

void Recorder::Append(std::string_view kind, const json::object& fields) {
  // A line after one that is missing or cut short would break the chain, and the record could not be sealed.
  if (failure_) std::rethrow_exception(failure_);
  const std::string line = chain_.Append(kind, fields);
  try {
    WriteAll(*file_, line, "the run's record");
  } catch (const Error&) {
    failure_ = std::current_exception();
    throw;
  }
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

void Recorder::WriteExit(const RunEnded& summary) {
  json::object ending = ReportOf(summary);
  for (const auto& [kind, allowance] : by_kind_) {
    if (allowance.left_out == 0) continue;
    ending.emplace("left_out", json::object()).first->value().as_object()[kind] = allowance.left_out;
  }
  Append("exit", ending);
}

}  // namespace cordon::launcher
