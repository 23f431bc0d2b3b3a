#include "gateway/git/push.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/git_names.h"
#include "gateway/core/limits.h"

namespace cordon::gateway::git {
namespace {

constexpr char kDataBand = 1;
constexpr size_t kMaxCommandBytes = 2 * kMiB;

std::string DataBand(std::string_view multiplexed) {
  std::string data;
  while (const auto line = TakePktLine(multiplexed)) {
    if (line->payload.starts_with(kDataBand)) data += line->payload.substr(1);
  }
  return data;
}

}  // namespace

bool Push::Parse(std::string_view body) {
  std::string_view rest = body.substr(size_);
  while (const auto line = TakePktLine(rest)) {
    size_ = body.size() - rest.size();
    if (size_ > kMaxCommandBytes) throw Unreadable("the commands are larger than 2MiB");
    if (!line->is_flush) {
      ParseLine(line->Text());
    } else if (section_ == Section::kCertificate) {
      throw Unreadable("the push certificate does not end");
    } else {
      return true;
    }
  }
  return false;
}

void Push::ParseLine(std::string_view line) {
  if (section_ == Section::kStart) {
    if (line.starts_with("shallow ") && !line.contains('\0')) return;
    const size_t end = std::min(line.find('\0'), line.size());
    for (const auto name : Split(line.substr(std::min(end + 1, line.size())), ' '))
      capabilities_.emplace(name);
    line = line.substr(0, end);
    section_ = line == "push-cert" ? Section::kCertificate : Section::kCommands;
  }
  if (section_ == Section::kAfterCertificate) throw Unreadable("commands follow the push certificate");
  // A certificate's commands are read only so that the refusal can name their refs.
  if (section_ == Section::kCommands || IsObjectId(line.substr(0, line.find(' ')))) {
    ParseCommand(line);
  } else if (line == "push-cert-end") {
    section_ = Section::kAfterCertificate;
  }
}

bool Push::IsObjectId(std::string_view text) const {
  return text.size() == (IsSha256() ? 64 : 40) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void Push::ParseCommand(std::string_view line) {
  const auto words = Split(line, ' ');
  if (words.size() != 3 || !IsObjectId(words[0]) || !IsObjectId(words[1]) || !IsValidRef(words[2])) {
    throw Unreadable("a command is not two object ids and a ref");
  }
  if (!refs_.emplace(words[2]).second) throw Unreadable("a ref is named twice");
  if (refs_.size() > limits::kPushRefs)
    throw Unreadable(fmt::format("it has more than {}", Count(limits::kPushRefs, "ref")));
  updates_.push_back({ObjectId(words[0]), ObjectId(words[1]), std::string(words[2])});
}

std::string Push::Rejection(const std::map<std::string, std::string>& reasons) const {
  std::string report = ToPktLine("unpack ok\n");
  for (const RefUpdate& update : updates_) {
    const auto reason = reasons.find(update.ref);
    report += ToPktLine(fmt::format("ng {} cordon: {}\n", update.ref,
                                    reason == reasons.end() ? "not pushed, as another ref was refused"
                                                            : Printable(reason->second.substr(0, 2000))));
  }
  report += kFlush;
  if (!Has("side-band-64k")) return report;

  constexpr size_t kBandPayload = 60'000;
  std::string multiplexed;
  for (size_t at = 0; at < report.size(); at += kBandPayload)
    multiplexed += ToPktLine(kDataBand + report.substr(at, kBandPayload));
  return multiplexed.append(kFlush);
}

std::set<std::string> Push::Accepted(std::string_view reply) const {
  const std::string report = Has("side-band-64k") ? DataBand(reply) : std::string(reply);
  std::set<std::string> refs;
  std::string last;
  for (std::string_view rest = report; const auto line = TakePktLine(rest);) {
    if (line->Text().starts_with("ok ")) refs.insert(last = line->Text().substr(3));
    if (line->Text().starts_with("option refname "))
      refs.erase(last);  // The server updated another in its place.
  }
  return refs;
}

}  // namespace cordon::gateway::git
