#include "gateway/git/door.h"

#include <algorithm>

#include "common/base/text.h"

namespace cordon::gateway {
namespace {

constexpr std::string_view kTransfers = "/info/lfs/transfers/";

std::string CredentialAdvice(const GitPolicy& policy) {
  if (!policy.secret) {
    return "the server wants a credential; set GITHUB_TOKEN or GITLAB_TOKEN for those forges, or `secret` in "
           "the policy's [[git]]";
  }
  return fmt::format("the server refused the credential; check {}",
                     policy.secret.env.empty() ? "`secret` in the policy's [[git]]" : policy.secret.env);
}

// Where the repository's name ends and git's own part begins.
size_t ActionStart(std::string_view path) {
  for (const std::string_view action : {"/info/refs", "/git-upload-pack", "/git-receive-pack"}) {
    if (path.ends_with(action)) return path.size() - action.size();
  }
  return std::min(path.find("/info/lfs/"), path.size());
}

}  // namespace

GitDoor::Repository::Repository(git::Remote opened, Services& services, const std::string& gateway_url)
    : remote(std::move(opened)),
      gate(remote, services),
      lfs(remote, services, fmt::format("{}/git/{}", gateway_url, RepositoryName(remote.policy().url))) {}

GitDoor::GitDoor(const GatewaySetup& setup, const GatewaySecrets& secrets, git::MintedTokens& tokens,
                 Services& services)
    : token_(secrets.git_token), tokens_(&tokens), services_(&services) {
  for (size_t index = 0; const GitPolicy& policy : setup.policy.git) {
    repositories_.emplace_back(git::Remote(index, policy, secrets.git.at(index), tokens), services,
                               setup.lease.GatewayUrl());
    ++index;
  }
}

GitDoor::Repository& GitDoor::Find(std::string_view name) {
  const std::string wanted = NormalRepositoryName(name);
  for (Repository& repository : repositories_) {
    if (RepositoryName(repository.remote.policy().url) == wanted) return repository;
  }
  throw HttpError(
      RefusalCode::kRepositoryNotAllowed,
      fmt::format("the repository is not in the policy's [[git]]; allow it with --git https://{}", wanted),
      {{"repository", "https://" + wanted}});
}

// The upstream's path is always the policy's own, and never the agent's.
Task<> GitDoor::Forward(Exchange& exchange, git::Remote& remote, std::string_view suffix) {
  const Request& request = exchange.request();
  Outbound outbound = co_await remote.BuildRequest(request.method, suffix);
  for (const auto& [name, value] : request.headers.Only({"git-protocol", "content-encoding"})) {
    outbound.request.headers.Add(name, value);
  }
  if (request.method == "POST") {
    outbound.request.headers.Add("Content-Type", "application/x-git-upload-pack-request");
    outbound.request.body_size = request.body_size;
  }
  git::RemoteReply filter;
  co_await Relay(exchange, services_->dialer, outbound, filter);
}

Task<> GitDoor::Advertise(Exchange& exchange, git::Remote& remote) {
  const std::string suffix = fmt::format("/info/refs?{}", exchange.request().Query());
  try {
    co_return co_await Forward(exchange, remote, suffix);
  } catch (const git::RemoteReply::Moved& moved) {
    if (!remote.LearnFromRedirect(moved.location())) throw;
  }
  co_await Forward(exchange, remote, suffix);
}

Task<> GitDoor::Route(Exchange& exchange, std::string_view name, std::string_view action) {
  const Request& request = exchange.request();
  if (!IsToken(BearerOf(request.headers), token_)) {
    throw HttpError(RefusalCode::kBadToken,
                    "the token is wrong or missing; git gets it from /home/agent/.config/git/config");
  }
  Repository& repository = Find(name);
  const std::string asked =
      fmt::format("{} {}{}", request.method, action, request.target.substr(request.Path().size()));
  if (asked.ends_with("git-receive-pack") && repository.remote.policy().push.empty() &&
      services_->push_grants.Patterns().empty()) {
    throw HttpError(
        RefusalCode::kPushNotAllowed,
        "the repository has no git.push, so it is for fetching only; allow pushes with --push 'agent/*'",
        {{"repository", repository.remote.policy().url}, {"flag", "push"}});
  }

  if (asked == "GET /info/refs?service=git-upload-pack" ||
      asked == "GET /info/refs?service=git-receive-pack") {
    services_->journal.Write(Access{.kind = "repository", .host = repository.remote.policy().url});
    return Advertise(exchange, repository.remote);
  }
  if (asked == "POST /git-upload-pack") return Forward(exchange, repository.remote, "/git-upload-pack");
  if (asked == "POST /git-receive-pack") return repository.gate.Serve(exchange);
  if (asked == "POST /info/lfs/objects/batch") return repository.lfs.ServeBatch(exchange);
  if (action.starts_with(kTransfers))
    return repository.lfs.ServeTransfer(exchange, action.substr(kTransfers.size()));
  throw HttpError(RefusalCode::kEndpointNotAllowed, "only git's own paths pass");
}

Task<> GitDoor::Serve(Exchange& exchange, std::string_view path) {
  path.remove_prefix(std::min<size_t>(path.size(), 1));
  const std::string_view name = path.substr(0, ActionStart(path));
  const std::string_view action = path.substr(name.size());
  std::optional<HttpError> failure;
  try {
    co_return co_await Route(exchange, name, action);
  } catch (const git::RemoteReply::Unauthorized&) {
    failure.emplace(RefusalCode::kCredentialRejected, CredentialAdvice(Find(name).remote.policy()));
  } catch (const HttpError& error) {
    failure = error;
  } catch (const git::Unreadable& error) {
    failure.emplace(RefusalCode::kMalformedRequest,
                    fmt::format("the push is refused whole, because {}", error.what()));
  }
  services_->journal.Refused("git", name, failure->cause());

  Reply reply = Reply::Text(failure->status(), failure->what());
  if (action.starts_with("/info/lfs/")) {  // git-lfs shows only JSON errors.
    json::object body;
    body["message"] = Trim(reply.body);
    reply.body = ToJson(body);
    reply.headers.Set("Content-Type", "application/vnd.git-lfs+json");
  }
  co_await exchange.Respond(std::move(reply));
}

}  // namespace cordon::gateway
