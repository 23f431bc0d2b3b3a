#include "gateway/git/fetch_negotiation.h"

#include "common/base/text.h"
#include "gateway/git/pkt_line.h"

namespace cordon::gateway::git {
namespace {

constexpr size_t kMaxCommon = 4096;

}  // namespace

FetchNegotiation::FetchNegotiation(std::string wants) : wants_(std::move(wants)) {
  for (std::string_view rest = wants_; const auto line = TakePktLine(rest);)
    deepens_ = deepens_ || line->payload.starts_with("deepen");
}

std::string FetchNegotiation::RequestFor(std::string_view haves) const {
  std::string request = wants_;
  for (const std::string& commit : common_) request += ToPktLine("have " + commit + "\n");
  return request.append(haves);
}

void FetchNegotiation::NoteCommon(std::string_view reply) {
  while (const auto line = TakePktLine(reply)) {
    const auto words = Split(line->Text(), ' ');
    if (words.size() > 1 && words[0] == "ACK" && words[1].size() <= 64 && common_.size() < kMaxCommon)
      common_.emplace(words[1]);
  }
}

}  // namespace cordon::gateway::git
