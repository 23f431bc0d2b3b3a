#include "common/stored/record.h"

#include <array>

// The plain interface links only SHA-256 itself, which keeps the supervisor small and quick to start.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon {
namespace {

constexpr std::string_view kHashField = R"(,"hash":")";
constexpr size_t kHashEnding = kHashField.size() + (2 * size_t{SHA256_DIGEST_LENGTH}) + 2;

}  // namespace

std::string Chain::Extend(std::string_view body) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, hash.data(), hash.size());
  SHA256_Update(&context, body.data(), body.size());
  SHA256_Final(digest.data(), &context);
  hash = Hex(digest);
  ++length;
  return fmt::format("{}{}{}\"}}", body, kHashField, hash);
}

std::string Chain::Append(std::string_view kind, const json::object& fields) {
  json::object line = {{"seq", length}, {"time_ms", NowMs()}, {"kind", kind}};
  line.insert(fields.begin(), fields.end());
  const std::string text = JsonLine(line);
  return Extend(std::string_view(text).substr(0, text.size() - 2)) + "\n";
}

bool Chain::Follow(std::string_view line) {
  Chain next = *this;
  if (line.size() <= kHashEnding || next.Extend(line.substr(0, line.size() - kHashEnding)) != line)
    return false;
  *this = next;
  return true;
}

RecordEnd FindRecordEnd(std::string_view record) {
  const std::string_view whole = record.substr(0, record.rfind('\n') + 1);
  RecordEnd end{.bytes = whole.size()};
  std::string_view last;
  for (std::string_view rest = whole; !rest.empty(); rest.remove_prefix(last.size() + 1)) {
    last = rest.substr(0, rest.find('\n'));
    if (!end.chain.Follow(last)) return {};
  }
  const json::value line = ParseJson(last);
  end.takes_seal = TextOf(Field(line, "kind")) != "seal";
  end.has_exit = TextOf(Field(line, "kind")) == "exit";
  return end;
}

std::vector<json::value> ParseRecord(std::string_view record) {
  std::vector<json::value> lines;
  for (const auto text : Split(record.substr(0, record.rfind('\n') + 1), '\n')) {
    json::value line = ParseJson(text);
    if (CountOf(Field(line, "version")) > kRecordVersion)
      Fail(Code::kLaterVersion, "the record is from a later Cordon");
    if (line.is_object()) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace cordon
