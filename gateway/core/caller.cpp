#include "gateway/core/caller.h"

#include <boost/asio/this_coro.hpp>

#include "common/http/limits.h"

namespace cordon::gateway {
namespace {

// Longer than a resolver takes to give up.
constexpr std::chrono::seconds kCallerLimit{30};

}  // namespace

void Caller::ReadAll() {
  link_->Flush();
  while (auto incoming = link_->TryReceive()) {
    if (auto* token = incoming->As<GitToken>()) on_token_(std::move(*token), std::move(incoming->fds));
    if (auto* widening = incoming->As<WidenPolicy>()) on_widening_(std::move(*widening));
    if (const auto* recall = incoming->As<GetGatewayMemory>()) on_recall_(*recall, std::move(incoming->fds));
    auto* answer = incoming->As<CallerAnswer>();
    if (!answer) continue;
    unanswered_ -= std::min<size_t>(unanswered_, 1);
    if (const auto slot = awaited_.find(answer->number); slot != awaited_.end())
      slot->second = Answer{std::move(*answer), std::move(incoming->fds)};
  }
  answered_.Notify();
}

Task<> Caller::Listen() {
  Stream client(co_await asio::this_coro::executor, Duplicate(link_->fd()), limits::kIdle);
  for (ReadAll(); !link_->closed(); ReadAll()) co_await client.AwaitReadable();
}

Task<Caller::Answer> Caller::AwaitAnswer(uint64_t number, const std::function<void()>& post) {
  while (unanswered_ == kMaxCallerRequests) co_await answered_.Wait();
  std::optional<Answer>& answer = awaited_[number];
  const OnExit forget([&] { awaited_.erase(number); });
  post();
  ++unanswered_;
  while (!answer && !link_->closed()) co_await answered_.Wait();
  if (!answer) link_->FailAsGone();
  co_return std::move(*answer);
}

Task<Caller::Answer> Caller::AskWithinLimit(uint64_t number, std::function<void()> post) {
  auto answer = co_await Within(kCallerLimit, AwaitAnswer(number, post));
  if (!answer) link_->FailAsLate();
  if (!answer->message.failure.empty()) throw Error(Code::kConnectionFailed, answer->message.failure);
  co_return std::move(*answer);
}

Task<std::vector<HostAddress>> Caller::LookUp(std::string host) {
  LookUpHost request;
  request.host = std::move(host);
  Answer answer = co_await Ask(request);
  co_return std::move(answer.message.addresses);
}

Task<Fd> Caller::OpenSocket(bool ipv6) {
  std::vector<Fd>& spare = spare_sockets_.at(ipv6 ? 1 : 0);
  if (spare.empty()) {
    const OpenSockets request{.ipv6 = ipv6};
    Answer answer = co_await Ask(request);
    if (answer.fds.empty()) link_->FailAsUnexpected();
    spare = std::move(answer.fds);
  }
  Fd socket = std::move(spare.back());
  spare.pop_back();
  co_return socket;
}

}  // namespace cordon::gateway
