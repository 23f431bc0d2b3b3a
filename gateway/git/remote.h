#pragma once

#include "gateway/core/relay.h"
#include "gateway/git/push.h"
#include "gateway/git/ssh_server.h"
#include "gateway/git/tokens.h"

namespace cordon::gateway::git {

// The upstream side of one of the policy's repositories.
class Remote : Immovable {
 public:
  Remote(size_t index, GitPolicy policy, std::string secret, MintedTokens& tokens, Services& services);

  const GitPolicy& policy() const { return policy_; }
  const Url& url() const { return url_; }

  // Why ssh has just failed. Empty if it has not.
  std::string SshFailure() const { return Clock::now() < retry_ssh_at_ ? ssh_failure_ : ""; }

  // Throws unless the authorizer agrees. `kind` is fetch or push.
  Task<> Authorize(std::string kind, const RefUpdate* update = nullptr);

  // A request for `suffix` below the repository, with the credential.
  Task<Outbound> BuildRequest(std::string_view method, std::string_view suffix);
  // The same for one of git's two services, over SSH if the repository is reached so.
  Task<Outbound> BuildServiceRequest(std::string_view method, GitService service,
                                     std::string_view protocol = "");
  Task<Outbound> BuildLfsBatchRequest(bool uploads);
  // Adds what the server gave over SSH for its LFS API, if the request goes there.
  void AddLfsLogin(Outbound& outbound) const;
  // Some servers redirect to the URL with .git added. If `location` is that, adopts it and returns true.
  bool LearnFromRedirect(std::string_view location);

  // Whether the server finds `commit` among `descendants` and their ancestors. False on any failure.
  Task<bool> IsAncestor(const ObjectId& commit, const std::vector<ObjectId>& descendants);

 private:
  // Returns the Basic credential, and has both masked from now on.
  std::string NoteSecret(const std::string& secret, Clock::time_point expiry);
  bool TriesSsh(bool is_push) const { return ssh_ && (is_push || Clock::now() >= retry_ssh_at_); }
  void NoteSshFailure(const Error& error, bool is_push);

  size_t index_;
  GitPolicy policy_;
  Url url_;
  std::string secret_;
  MintedTokens* tokens_;
  Services* services_;
  std::optional<SshServer> ssh_;
  std::string ssh_failure_;
  Clock::time_point retry_ssh_at_;
  Origin lfs_origin_;
  Headers lfs_headers_;
};

// Turns the replies that git would misread into errors that say what to do.
class RemoteReply : public ReplyFilter {
 public:
  // A 3xx, which is never passed on: the client would follow it around the gateway.
  class Moved : public HttpError {
   public:
    explicit Moved(std::string_view location);
    const std::string& location() const { return location_; }

   private:
    std::string location_;
  };

  // A 401, on which git would ask the agent for a password.
  class Unauthorized : public HttpError {
   public:
    Unauthorized() : HttpError(RefusalCode::kCredentialRejected, "the server refused the credential") {}
  };

  void OnHead(Response& head) override;
};

}  // namespace cordon::gateway::git
