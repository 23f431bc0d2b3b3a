#include "gateway/git/remote.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::gateway::git {
namespace {

constexpr size_t kMaxHaves = 256;

// Whether the pack in a fetch's reply has no objects. Unset if the reply has not got that far.
std::optional<bool> IsPackEmpty(std::string_view reply) {
  while (!reply.starts_with("PACK")) {
    if (!TakePktLine(reply)) return std::nullopt;
  }
  if (reply.size() < 12) return std::nullopt;
  return reply.substr(8, 4) == std::string_view("\0\0\0\0", 4);
}

}  // namespace

Task<Outbound> Remote::BuildRequest(std::string_view method, std::string_view suffix) {
  std::string secret = secret_;
  if (!policy_.github_app.empty()) secret = co_await tokens_->Get(index_);

  Outbound outbound;
  outbound.origin = url_.origin;
  outbound.request.method = method;
  const bool needs_suffix = suffix.starts_with("/info/lfs/") && !url_.path.ends_with(".git");
  outbound.request.target = fmt::format("{}{}{}", url_.path, needs_suffix ? ".git" : "", suffix);
  outbound.request.headers.Add("User-Agent", "git/cordon");  // Some forges require a git/ user agent.
  if (!secret.empty()) {
    const std::string basic = Base64(policy_.username + ":" + secret);
    outbound.request.headers.Add("Authorization", "Basic " + basic);
    outbound.secrets.push_back(secret);
    outbound.secrets.push_back(basic);
  }
  co_return outbound;
}

bool Remote::LearnFromRedirect(std::string_view location) {
  const std::string ending = ".git/info/refs?";
  const bool adds_suffix =
      location.starts_with(url_.ToString() + ending) || location.starts_with(url_.path + ending);
  if (adds_suffix) url_.path += ".git";
  return adds_suffix;
}

// Asks to fetch `commit` while claiming to have `descendants`: the pack is empty only if `commit` is
// their ancestor.
Task<bool> Remote::IsAncestor(Dialer& dialer, const ObjectId& commit,
                              const std::vector<ObjectId>& descendants) {
  std::string question = ToPktLine(fmt::format("want {} multi_ack_detailed no-progress{}\n", commit,
                                               commit.size() == 64 ? " object-format=sha256" : ""));
  question += kFlush;
  for (size_t i = 0; i < std::min(descendants.size(), kMaxHaves); ++i)
    question += ToPktLine("have " + descendants[i] + "\n");
  question += ToPktLine("done\n");

  Outbound fetch = co_await BuildRequest("POST", "/git-upload-pack");
  fetch.request.headers.Add("Content-Type", "application/x-git-upload-pack-request");
  try {
    Answer answer = co_await dialer.Send(fetch.origin, std::move(fetch.request), question);
    std::string reply;
    while (answer.head.status == 200 && !answer.connection->HasReadBody() && reply.size() < 64 * kKiB) {
      reply += co_await answer.connection->ReadBody();
      if (const auto empty = IsPackEmpty(reply)) co_return *empty;
    }
  } catch (const Error&) {
    co_return false;
  }
  co_return false;
}

RemoteReply::Moved::Moved(std::string_view location)
    : HttpError(RefusalCode::kRepositoryMoved,
                fmt::format("the repository has moved to {}; put its new URL in the policy",
                            location.substr(0, location.find_first_of("?#")))),
      location_(location) {}

void RemoteReply::OnHead(Response& head) {
  if (head.status / 100 == 3) throw Moved(head.headers.Get("location"));
  if (head.status == 401) throw Unauthorized();
}

}  // namespace cordon::gateway::git
