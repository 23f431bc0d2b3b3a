#include "cli/commands/audit.h"

#include <algorithm>
#include <array>

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/runs/records.h"
#include "client/runs/stored_runs.h"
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
    {"redirect", "{method} {host}:{port} ({rule})"},
    {"push", "{repository} {ref} {from}..{to}"},
    {"name", "{host} ({rule})"},
    {"connection", "{host}:{port}[ at {address}] ({rule})"},
    {"request", "{method} {host}:{port}{path} ({rule})"},
    {"ask", "[{method} ]{host}:{port}{path} ({rule})"},
    {"arrival", "from the run {from}, to port {port}"},
    {"refusal", "{door}: {subject}: {reason}"},
    {"drop", "{reason}[: {protocol} to {address}:{port}]"},
    {"grant", "{number}: {of}"},
    {"widening", "{of}"},
    {"extension", "of the time limit, by {by}"},
    {"revocation", "{number}: {of}"},
    {"expiry", "{number}: {of}"},
    {"alarm", "{on} {subject}[, by {by}]: {action}"},
    {"alarm_repeats", "{on} {subject}[, by {by}]: {count} more"},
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

bool IsRecordFile(const std::string& run) {
  return run.contains('/') || (run.contains('.') && fs::is_regular_file(run));
}

Task<> PrintAudit(std::string run, bool follow, bool json) {
  std::optional<client::LineReader> record;
  if (IsRecordFile(run)) {
    record.emplace(Open(run, O_RDONLY));
  } else {
    record = co_await client::LineReader::Open(OwnInstance(), run, OpenStored::Part::kRecord, follow);
  }
  if (!record) Fail(Code::kNotFound, "the run has no record");
  co_await record->ForEach([json](std::string_view text) {
    const std::string whole = std::string(text) + "\n";
    const auto lines = ParseRecord(whole);
    if (lines.empty()) Say("a line of the record is damaged; see `cordon audit verify`");
    // As it is, so that a copy still verifies.
    for (const json::value& line : lines) Print(json ? whole : DescribeEvent(line) + "\n");
  });
}

int AuditVerifyCommand(Arguments& arguments) {
  using State = RecordVerdict::State;
  std::string run;
  std::string key_file;
  bool json = false;
  arguments.Required("RUN", run);
  arguments.Json(json);
  arguments.Option("--key", key_file, "FILE", "The public key of the host that sealed it (this one's)");
  arguments.Parse();

  const auto key = key_file.empty() ? std::nullopt : std::optional(ReadFile(key_file, kMiB));
  const RecordVerdict verdict = client::ResultOf(client::CheckRecord(OwnInstance(), OpenRecord(run), key));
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
  return verdict.state == State::kSealed || verdict.state == State::kCrashed ? 0 : 1;
}

int AuditKeyCommand(Arguments& arguments) {
  arguments.Parse();
  Print(client::ResultOf(client::HostPublicKey(OwnInstance())));
  return 0;
}

}  // namespace

Fd OpenRecord(const std::string& run) {
  if (IsRecordFile(run)) return Open(run, O_RDONLY);
  return client::ResultOf(client::OpenStoredFile(OwnInstance(), run, OpenStored::Part::kRecord));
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
    if (Field(line, "notional") == true)
      fields["caveat"] = Field(line, "estimated") == true ? "estimated, notional" : "notional";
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

int AuditCommand(Arguments& arguments) {
  static constexpr auto kSubcommands = std::to_array<Subcommand>({
      {"verify", "Check that a record is as the host sealed it", AuditVerifyCommand},
      {"key", "Print this host's public key", AuditKeyCommand},
  });
  if (const Subcommand* chosen = arguments.Choose(kSubcommands)) return chosen->run(arguments);
  std::string run;
  bool follow = false;
  bool json = false;
  arguments.Optional("RUN", run, "A name, an id, last, or a record's file");
  arguments.Flag("-f,--follow", follow, "Go on until the run ends");
  arguments.Json(json);
  arguments.Parse();
  if (run.empty()) Fail("say which run: cordon audit last");
  RunToEnd(PrintAudit(run, follow, json));
  return 0;
}

}  // namespace cordon::cli
