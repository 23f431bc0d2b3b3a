#include "cli/report.h"

#include <unistd.h>

#include "cli/json_output.h"
#include "cli/summary.h"
#include "common/error.h"

namespace cordon::cli {
namespace {

using boost::json::array;
using boost::json::object;

const char* NameOf(Ending ending) {
  constexpr std::array kNames = {"exited", "timed_out", "killed", "failed"};
  return kNames.at(static_cast<size_t>(ending));
}

object ReportOf(const RunEnded& ended) {
  const Spend& spend = ended.spend;
  array refusals;
  for (const Refusal& refusal : ended.refusals) {
    refusals.push_back({{"door", refusal.door},
                        {"subject", refusal.subject},
                        {"reason", refusal.reason},
                        {"count", refusal.count}});
  }
  array pushes;
  for (const GitPush& push : ended.pushes) {
    pushes.push_back(
        {{"repository", push.repository}, {"ref", push.ref}, {"from", push.from}, {"to", push.to}});
  }
  return {
      {"version", 1},
      {"id", ended.id},
      {"status", ended.status},
      {"ending", NameOf(ended.ending)},
      {"cause", ended.cause},
      {"out_of_memory", ended.out_of_memory},
      {"out_of_disk", ended.out_of_disk},
      {"seconds", static_cast<double>(ended.duration_ms) / 1000},
      {"calls", spend.calls},
      {"estimated_calls", spend.estimated_calls},
      {"unpriced_calls", spend.unpriced_calls},
      {"tokens",
       {{"total", spend.usage.Tokens()},
        {"input", spend.usage.input},
        {"output", spend.usage.output},
        {"cache_read", spend.usage.cache_read},
        {"cache_write", spend.usage.cache_write + spend.usage.long_cache_write}}},
      {"usd", spend.usd},
      {"refused", CountRefusals(ended)},
      {"refusals", std::move(refusals)},
      {"pushes", std::move(pushes)},
      {"dropped_packets", object(ended.drops.by_reason.begin(), ended.drops.by_reason.end())},
  };
}

}  // namespace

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
