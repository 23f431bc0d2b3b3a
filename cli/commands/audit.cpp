#include "cli/commands/audit.h"

#include <algorithm>

#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/session/log.h"
#include "common/base/text.h"
#include "common/stored/record.h"

namespace cordon::cli {
namespace {

// How each kind of line reads. {NAME} is a field, and [ ] a part that is left out if a field in it is empty.
constexpr auto kWordings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"start", "{program}[ as {name}], run {id} at {address}"},
    {"exec", "{program}[, by {by}]"},
    {"visit", "cordon exec {program}"},
    {"llm", "{provider} {model}: HTTP {status}, {tokens}, {dollars}[ ({caveat})]"},
    {"repository", "{host}"},
    {"push", "{repository} {ref} {from}..{to}"},
    {"name", "{host} ({rule})"},
    {"connection", "{host}:{port}[ at {address}] ({rule})"},
    {"request", "{method} {host}:{port}{path} ({rule})"},
    {"ask", "[{method} ]{host}:{port}{path} ({rule})"},
    {"arrival", "from the run {from}, to port {port}"},
    {"refusal", "{door}: {subject}: {reason}"},
    {"drop", "{reason}[: {protocol} to {address}:{port}]"},
    {"grant", "{number}: {of}"},
    {"revocation", "{number}: {of}"},
    {"expiry", "{number}: {of}"},
    {"alarm", "{on} {subject}[, by {by}]: {action}"},
    {"overflow", "from here on, lines of the kind {of} are only counted"},
    {"exit", "{ending} with status {status} after {seconds}s[: {cause}]"},
    {"crash", "the launcher died, and the daemon closed the record"},
    {"seal", "signed with the host's key"},
});

std::string Fill(std::string_view wording, const json::value& line, bool& has_gap) {
  std::string text;
  while (!wording.empty()) {
    const char first = wording.front();
    const size_t end = first == '{' || first == '[' ? wording.find(static_cast<char>(first + 2)) : 0;
    if (first == '[') {
      bool part_has_gap = false;
      const std::string part = Fill(wording.substr(1, end - 1), line, part_has_gap);
      if (!part_has_gap) text += part;
    } else if (first == '{') {
      const json::value& field = Field(line, wording.substr(1, end - 1));
      const std::string value =
          field.is_number() ? fmt::format("{:.15g}", NumberOf(field)) : std::string(TextOf(field));
      has_gap = has_gap || value.empty();
      text += value;
    } else {
      text += first;
    }
    wording.remove_prefix(end + 1);
  }
  return text;
}

Fd OpenRecord(const Instance& instance, const std::string& run) {
  return run.contains('/') || (run.contains('.') && fs::is_regular_file(run))
             ? Open(run, O_RDONLY)
             : OpenStoredFile(instance, run, OpenStored::Part::kRecord);
}

}  // namespace

Fd OpenStoredFile(const Instance& instance, const std::string& run, OpenStored::Part part) {
  std::vector<Fd> fds;
  ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<Ok>(OpenStored{run, part}, &fds);
  return fds.empty() ? Fd() : std::move(fds.front());
}

std::vector<json::value> ReadRecord(const Instance& instance, const std::string& run) {
  return ParseRecord(ReadAll(*OpenRecord(instance, run), "the record"));
}

std::string DescribeEvent(const json::value& line) {
  const std::string_view kind = TextOf(Field(line, "kind"));
  json::object fields = line.as_object();
  if (const auto* usage = Field(line, "usage").if_object()) {
    uint64_t tokens = 0;
    for (const auto& count : *usage)
      tokens += count.key() == "web_searches" ? 0 : CountOf(count.value()).value_or(0);
    fields["tokens"] = Count(tokens, "token");
    fields["dollars"] = FormatDollars(NumberOf(Field(line, "usd")));
    fields["caveat"] = Field(line, "estimated") == true ? "estimated" : "";
    if (Field(line, "unpriced") == true) fields["caveat"] = "no price";
  }
  const auto* const wording =
      std::ranges::find(kWordings, kind, &std::pair<std::string_view, std::string_view>::first);
  bool has_gap = false;
  const std::string time = FormatTime(static_cast<int64_t>(CountOf(Field(line, "time_ms")).value_or(0)));
  return Printable(
      fmt::format("{}  {:<10}  {}", time, kind,
                  wording == kWordings.end() ? ToJson(line) : Fill(wording->second, fields, has_gap)));
}

void PrintAudit(const Instance& instance, const std::string& run, bool follow, bool json) {
  ReadLines(*OpenRecord(instance, run), follow, [&](std::string_view text) {
    const std::string whole = std::string(text) + "\n";
    const auto lines = ParseRecord(whole);
    if (lines.empty()) Say("a line of the record is damaged; see `cordon audit verify`");
    // As it is, so that a copy still verifies.
    for (const json::value& line : lines) Print(json ? whole : DescribeEvent(line) + "\n");
  });
}

bool VerifyAudit(const Instance& instance, const std::string& run, const std::string& key_file, bool json) {
  using State = RecordVerdict::State;
  const Fd file = OpenRecord(instance, run);
  if (IsLocked(*file)) Fail("the run is live, and its record is sealed when it ends");
  const std::string pem =
      key_file.empty() ? ConnectToLauncher(instance, StartDaemons::kIfRoot).Ask<Document>(KeyQuery{}).text
                       : ReadFile(key_file, kMiB);
  const std::string record = ReadAll(*file, "the record");
  if (!record.empty() && !record.contains("\"seq\":"))
    Fail("{} is not a record; `cordon audit --json RUN` prints one", run);
  const RecordVerdict verdict = VerifyRecord(record, HostKey::FromPublicPem(pem));
  const std::map<State, std::pair<const char*, std::string>> wordings = {
      {State::kSealed,
       {"sound", fmt::format("all {} of the run {} are as the host sealed them", Count(verdict.lines, "line"),
                             verdict.run)}},
      {State::kCrashed,
       {"crashed",
        fmt::format("the run {} was cut off by a crash; its {} are as the host sealed them afterwards",
                    verdict.run, Count(verdict.lines, "line"))}},
      {State::kUnsealed,
       {"truncated",
        fmt::format("it ends after line {} with no seal, which a crash does not leave", verdict.lines)}},
      {State::kTampered,
       {"tampered", fmt::format("line {} has been changed, moved or removed, or another key sealed it",
                                verdict.lines + 1)}},
  };
  const auto& [word, sentence] = wordings.at(verdict.state);
  Print(json ? JsonLine({{"verdict", word}, {"run", verdict.run}, {"sound_lines", verdict.lines}})
             : fmt::format("{}: {}\n", word, Printable(sentence)));
  return verdict.state == State::kSealed || verdict.state == State::kCrashed;
}

}  // namespace cordon::cli
