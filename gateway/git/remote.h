#pragma once

#include "gateway/core/relay.h"
#include "gateway/git/push.h"
#include "gateway/git/tokens.h"

namespace cordon::gateway::git {

// The upstream side of one of the policy's repositories.
class Remote {
 public:
  Remote(size_t index, GitPolicy policy, std::string secret, MintedTokens& tokens)
      : index_(index),
        policy_(std::move(policy)),
        url_(Url::Parse(policy_.url)),
        secret_(std::move(secret)),
        tokens_(&tokens) {}

  const GitPolicy& policy() const { return policy_; }
  const Url& url() const { return url_; }

  // A request for `suffix` below the repository, with the credential.
  Task<Outbound> BuildRequest(std::string_view method, std::string_view suffix);
  // Some servers redirect to the URL with .git added. If `location` is that, adopts it and returns true.
  bool LearnFromRedirect(std::string_view location);

  // Whether the server finds `commit` among `descendants` and their ancestors. False on any failure.
  Task<bool> IsAncestor(Dialer& dialer, const ObjectId& commit, const std::vector<ObjectId>& descendants);

 private:
  size_t index_;
  GitPolicy policy_;
  Url url_;
  std::string secret_;
  MintedTokens* tokens_;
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
