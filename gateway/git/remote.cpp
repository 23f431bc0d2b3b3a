#include "gateway/git/remote.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/policy/git_remote.h"

namespace cordon::gateway::git {
namespace {

constexpr size_t kMaxHaves = 256;
constexpr std::chrono::hours kLongestTokenLife{2};
constexpr std::chrono::seconds kSshRetryPause{30};

// Whether the pack in a fetch's reply has no objects. Unset if the reply has not got that far.
std::optional<bool> IsPackEmpty(std::string_view reply) {
  while (!reply.starts_with("PACK")) {
    if (!TakePktLine(reply)) return std::nullopt;
  }
  if (reply.size() < 12) return std::nullopt;
  return reply.substr(8, 4) == std::string_view("\0\0\0\0", 4);
}

}  // namespace

Remote::Remote(size_t index, GitPolicy policy, std::string secret, MintedTokens& tokens, Services& services)
    : index_(index),
      policy_(std::move(policy)),
      url_(Url::Parse(policy_.url)),
      secret_(std::move(secret)),
      tokens_(&tokens),
      services_(&services) {
  if (!secret_.empty()) NoteSecret(secret_, kNever);
  if (!UsesSsh(policy_)) return;
  const SshRemote remote = *SshRemote::Parse(policy_.given_url);
  ssh_.emplace(index, Destination{remote.host, remote.port.empty() ? uint16_t{22} : ParsePort(remote.port)},
               services);
}

std::string Remote::NoteSecret(const std::string& secret, Clock::time_point expiry) {
  const std::string basic = Base64(policy_.username + ":" + secret);
  for (const std::string* form : {&secret, &basic}) services_->sent_secrets.Add(url_.origin, *form, expiry);
  return basic;
}

Task<> Remote::Authorize(std::string kind, const RefUpdate* update) {
  if (!services_->authorizer.IsOn()) co_return;
  const std::string name = RepositoryName(policy_.url);
  Question question;
  question.kind = std::move(kind);
  question.object = "repository:" + name;
  question.facts["host"] = url_.origin.host;
  question.facts["repository"] = name;
  if (update) {
    question.facts["ref"] = update->ref;
    question.facts["from"] = update->from;
    question.facts["to"] = update->to;
  }
  co_await services_->authorizer.Require(std::move(question));
}

// Without a key, a public repository can still be fetched over HTTPS. What ssh said is for the user alone: it
// may name their files, or hold a link to log in with.
void Remote::NoteSshFailure(const Error& error, bool is_push) {
  if (const auto* refusal = dynamic_cast<const AddressRefused*>(&error)) throw HttpError(refusal->cause());
  services_->journal.Refused("git", "ssh for " + policy_.given_url,
                             {RefusalCode::kCredentialRejected, error.what()});
  const std::string failure = "ssh failed outside the sandbox; `cordon audit` shows what it said";
  if (is_push || ssh_->has_worked()) throw HttpError(RefusalCode::kCredentialRejected, failure);
  ssh_failure_ = failure;
  retry_ssh_at_ = After(kSshRetryPause);
}

Task<Outbound> Remote::BuildServiceRequest(std::string_view method, GitService service,
                                           std::string_view protocol) {
  const bool pushes = service == GitService::kReceivePack;
  const std::string name = pushes ? "git-receive-pack" : "git-upload-pack";
  const std::string suffix = (method == "GET" ? "/info/refs?service=" : "/") + name;
  Outbound outbound = co_await BuildRequest(method, suffix);
  if (method == "POST")
    outbound.request.headers.Add("Content-Type", fmt::format("application/x-{}-request", name));
  if (!protocol.empty()) outbound.request.headers.Add("Git-Protocol", protocol);
  try {
    if (TriesSsh(pushes)) {
      outbound.connection =
          co_await ssh_->Connect(service, !pushes && protocol.contains("version=2"), method == "GET");
    }
  } catch (const Error& error) {
    NoteSshFailure(error, pushes);
  }
  co_return outbound;
}

Task<Outbound> Remote::BuildLfsBatchRequest(bool uploads) {
  Outbound outbound = co_await BuildRequest("POST", "/info/lfs/objects/batch");
  json::value access;
  try {
    if (TriesSsh(uploads))
      access = co_await ssh_->AuthenticateLfs(uploads ? GitService::kLfsUpload : GitService::kLfsDownload);
  } catch (const Error& error) {
    NoteSshFailure(error, uploads);
  }
  const auto link = Link::Parse(TextOf(Field(access, "href")));
  if (!link || !link->origin.tls) co_return outbound;
  outbound.origin = link->origin;
  outbound.request.target = link->target + (link->target.ends_with('/') ? "" : "/") + "objects/batch";
  lfs_origin_ = link->origin;
  lfs_headers_ = {};
  if (const auto* headers = Field(access, "header").if_object()) {
    for (const auto& header : *headers) lfs_headers_.Add(header.key(), TextOf(header.value()));
  }
  AddLfsLogin(outbound);
  co_return outbound;
}

void Remote::AddLfsLogin(Outbound& outbound) const {
  if (outbound.origin != lfs_origin_) return;
  for (const auto& [name, value] : lfs_headers_) {
    outbound.request.headers.Set(name, value);
    outbound.secrets.push_back(value.substr(value.rfind(' ') + 1));
  }
}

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
    const std::string basic =
        NoteSecret(secret, policy_.github_app.empty() ? kNever : After(kLongestTokenLife));
    outbound.request.headers.Add("Authorization", "Basic " + basic);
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
Task<bool> Remote::IsAncestor(const ObjectId& commit, const std::vector<ObjectId>& descendants) {
  std::string question = ToPktLine(fmt::format("want {} multi_ack_detailed no-progress{}\n", commit,
                                               commit.size() == 64 ? " object-format=sha256" : ""));
  question += kFlush;
  for (size_t i = 0; i < std::min(descendants.size(), kMaxHaves); ++i)
    question += ToPktLine("have " + descendants[i] + "\n");
  question += ToPktLine("done\n");

  try {
    Outbound fetch = co_await BuildServiceRequest("POST", GitService::kUploadPack);
    std::unique_ptr<Upstream> server = std::move(fetch.connection);
    if (!server)
      server = co_await services_->upstreams.Take(fetch.origin, Scope::kPrivate, HttpVersions::kOne);
    fetch.request.headers.Add("Host", fetch.origin.Authority());
    fetch.request.body_size = question.size();
    server->Begin(fetch.request);
    co_await server->Write(question);
    const Response head = co_await server->ReadResponse(false);
    std::string reply;
    while (head.status == 200 && !server->HasReadBody() && reply.size() < 64 * kKiB) {
      reply += co_await server->ReadBody();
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
