#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "common/http/dialer.h"
#include "common/protocol/gateway.h"

namespace cordon::gateway {

using ClientLink = Channel<SecretsFromGateway, SecretsToGateway>;

// The client that holds the run. It looks up names, opens sockets and runs ssh for the gateway, so all of
// that happens with the caller's own rights, and in the caller's own network.
class Caller final : public Network {
 public:
  struct Answer {
    CallerAnswer message;
    std::vector<Fd> fds;
  };

  Caller(const Executor& executor, ClientLink& link) : link_(&link), answered_(executor) {}

  // Takes what the client sends, until it goes.
  Task<> Listen();
  // The same, for what has already come.
  void ReadAll();
  void OnToken(std::function<void(GitToken, std::vector<Fd>)> take) { on_token_ = std::move(take); }
  void OnWidening(std::function<void(WidenPolicy)> take) { on_widening_ = std::move(take); }
  void OnRecall(std::function<void(GetGatewayMemory, std::vector<Fd>)> take) { on_recall_ = std::move(take); }
  ClientLink& link() { return *link_; }

  Task<std::vector<HostAddress>> LookUp(std::string host) override;
  Task<Fd> OpenSocket(bool ipv6) override;

  // Throws the client's failure, and throws if it does not answer.
  template <class Request>
  Task<Answer> Ask(Request request) {
    const uint64_t number = request.number = ++last_number_;
    return AskWithinLimit(number, [this, request = std::move(request)] { link_->Post(request); });
  }

 private:
  Task<Answer> AskWithinLimit(uint64_t number, std::function<void()> post);
  Task<Answer> AwaitAnswer(uint64_t number, const std::function<void()>& post);

  ClientLink* link_;
  std::function<void(GitToken, std::vector<Fd>)> on_token_;
  std::function<void(WidenPolicy)> on_widening_;
  std::function<void(GetGatewayMemory, std::vector<Fd>)> on_recall_;
  Signal answered_;
  uint64_t last_number_ = 0;
  size_t unanswered_ = 0;
  std::map<uint64_t, std::optional<Answer>> awaited_;
  std::array<std::vector<Fd>, 2> spare_sockets_;  // For IPv4 and IPv6.
};

}  // namespace cordon::gateway
