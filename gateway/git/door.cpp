#include "gateway/git/door.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/core/masker.h"
#include "gateway/git/ssh_bridge.h"

namespace cordon::gateway {
namespace {

constexpr std::string_view kTransfers = "/info/lfs/transfers/";

std::string CredentialAdvice(const GitPolicy& policy) {
  if (!policy.secret) {
    return "the server wants a credential; give --git the SSH URL to use your key, set GITHUB_TOKEN or "
           "GITLAB_TOKEN for "
           "those forges, or set `secret` in the policy's [[git]]";
  }
  return fmt::format("the server refused the credential; check {}",
                     policy.secret.env.empty() ? "`secret` in the policy's [[git]]" : policy.secret.env);
}

}  // namespace

GitDoor::Repository::Repository(size_t index, const GitPolicy& policy, const std::string& secret,
                                git::MintedTokens& tokens, Services& services)
    : remote(index, policy, secret, tokens, services), gate(remote, services), lfs(remote, services) {}

void GitDoor::Add(const std::vector<GitPolicy>& repositories, const std::vector<std::string>& secrets) {
  for (size_t index = 0; index < repositories.size(); ++index) {
    repositories_.emplace_back(repositories_.size(), repositories[index], secrets.at(index), *tokens_,
                               *services_);
  }
}

GitDoor::Repository* GitDoor::Find(std::string_view name) {
  const std::string wanted = NormalRepositoryName(name);
  for (Repository& repository : repositories_) {
    if (RepositoryName(repository.remote.policy().url) == wanted) return &repository;
  }
  return nullptr;
}

// The upstream's path is always the policy's own, and never the agent's.
Task<> GitDoor::Forward(Exchange& exchange, git::Remote& remote, GitService service) {
  const Request& request = exchange.request();
  if (service == GitService::kUploadPack) co_await remote.Authorize("fetch");
  Outbound outbound =
      co_await remote.BuildServiceRequest(request.method, service, request.headers.Get("git-protocol"));
  if (request.method == "POST") {
    for (const auto& [name, value] : request.headers.Only({"content-encoding"}))
      outbound.request.headers.Add(name, value);
    outbound.request.body_size = request.body_size;
  }
  git::RemoteReply filter;
  co_await Relay(exchange, *services_, outbound, filter);
}

Task<> GitDoor::Advertise(Exchange& exchange, git::Remote& remote, GitService service) {
  services_->journal.Write(Access{.kind = "repository", .host = remote.policy().url});
  // The refs that a push starts from tell as much as a fetch's.
  if (service == GitService::kReceivePack) co_await remote.Authorize("fetch");
  try {
    co_return co_await Forward(exchange, remote, service);
  } catch (const git::RemoteReply::Moved& moved) {
    if (!remote.LearnFromRedirect(moved.location())) throw;
  }
  co_await Forward(exchange, remote, service);
}

Task<> GitDoor::Route(Exchange& exchange, std::string_view name, std::string_view action) {
  const Request& request = exchange.request();
  Repository* const repository = Find(name);
  if (!repository) {
    const std::string url = "https://" + NormalRepositoryName(name);
    throw HttpError(RefusalCode::kRepositoryNotAllowed,
                    "the repository is not in the policy's [[git]]; allow it with --git " + url,
                    {{"repository", url}});
  }
  git::Remote& remote = repository->remote;
  const std::string asked =
      fmt::format("{} {}{}", request.method, action, request.target.substr(request.Path().size()));
  if (asked.ends_with("git-receive-pack") && remote.policy().push.empty() &&
      services_->push_grants.Patterns().empty()) {
    throw HttpError(
        RefusalCode::kPushNotAllowed,
        "the repository has no git.push, so it is for fetching only; allow pushes with --push 'agent/*'",
        {{"repository", remote.policy().url}, {"flag", "push"}});
  }

  if (asked == "GET /info/refs?service=git-upload-pack")
    return Advertise(exchange, remote, GitService::kUploadPack);
  if (asked == "GET /info/refs?service=git-receive-pack")
    return Advertise(exchange, remote, GitService::kReceivePack);
  if (asked == "POST /git-upload-pack") return Forward(exchange, remote, GitService::kUploadPack);
  if (asked == "POST /git-receive-pack") return repository->gate.Serve(exchange);
  if (asked == "POST /info/lfs/objects/batch") return repository->lfs.ServeBatch(exchange);
  if (action.starts_with(kTransfers))
    return repository->lfs.ServeTransfer(exchange, action.substr(kTransfers.size()));
  throw HttpError(RefusalCode::kEndpointNotAllowed, "only git's own paths pass");
}

// 404 sends the shim on to the real ssh, which the rules then judge as any connection.
Task<> GitDoor::ServeSsh(Exchange& exchange) {
  const auto command = git::SshCommand::FromQuery(exchange.request().Query());
  const Url url = command ? Url::Parse(command->url) : Url();
  const std::string name = url.origin.Authority() + url.path;
  const auto is_for_door = [&] {
    const Decision by_rules = rules_->CheckDestination({command->host, command->port}, NowMs());
    return Find(name) ||
           (rules_->HasDoor({url.origin.host}) && by_rules.verdict == Decision::Verdict::kRefuse);
  };
  if (!command || !exchange.connection() || !is_for_door())
    co_return co_await exchange.Respond(Reply::Text(404, "no service has it"));

  if (command->program == "git-lfs-authenticate") {
    Reply reply;
    json::object access;
    access["href"] = Url{url.origin}.ToString() + NormalRepositoryName(url.path) + ".git/info/lfs";
    reply.body = ToJson(access);
    co_return co_await exchange.Respond(std::move(reply));
  }
  if (command->program != "git-upload-pack" && command->program != "git-receive-pack")
    co_return co_await exchange.Respond(Reply::Text(403, "only fetches and pushes pass"));
  Stream client = exchange.TakeOver();
  co_await client.Write("HTTP/1.1 101 Switching Protocols\r\n\r\n");
  std::function<Task<>(Exchange&)> serve = [this, &name](Exchange& bridged) -> Task<> {
    const std::string path = fmt::format("/{}{}", name, bridged.request().Path());
    co_await Serve(bridged, path);
  };
  co_await git::BridgeSsh(client, *command, services_->memory, std::move(serve));
}

Reply GitDoor::RefusalReply(std::string_view name, std::string_view action, const HttpError& failure) {
  RefusalCause cause = failure.cause();
  if (const Repository* repository = Find(name)) {
    const git::Remote& remote = repository->remote;
    const bool is_servers = cause.code == RefusalCode::kCredentialRejected || failure.status() == 502;
    if (is_servers && !remote.SshFailure().empty() && action != "/git-receive-pack")
      cause.reason = remote.SshFailure();
    // The reason may quote the server, as for a redirect.
    cause.reason = Masker(services_->sent_secrets.Of(remote.url().origin)).MaskWhole(cause.reason);
  }
  services_->journal.Refused("git", name, cause);

  Reply reply = Reply::Text(failure.status(), cause.reason);
  if (action.starts_with("/info/lfs/")) {  // git-lfs shows only JSON errors.
    reply.body = ToJson(json::object{{"message", Trim(reply.body)}});
    reply.headers.Set("Content-Type", "application/vnd.git-lfs+json");
  }
  return reply;
}

Task<> GitDoor::Serve(Exchange& exchange, std::string_view path) {
  if (path == "/ssh") co_return co_await ServeSsh(exchange);
  path.remove_prefix(std::min<size_t>(path.size(), 1));
  const std::string_view name = path.substr(0, GitActionStart(path));
  const std::string_view action = path.substr(name.size());
  std::optional<HttpError> failure;
  try {
    co_return co_await Route(exchange, name, action);
  } catch (const git::RemoteReply::Unauthorized&) {
    failure.emplace(RefusalCode::kCredentialRejected, CredentialAdvice(Find(name)->remote.policy()));
  } catch (const HttpError& error) {
    failure = error;
  } catch (const git::Unreadable& error) {
    failure.emplace(RefusalCode::kMalformedRequest,
                    fmt::format("the push is refused whole, because {}", error.what()));
  }
  co_await exchange.Respond(RefusalReply(name, action, *failure));
}

}  // namespace cordon::gateway
