#include "gateway/core/upstreams.h"

#include "common/http/limits.h"

namespace cordon::gateway {
namespace {

constexpr size_t kRememberedServers = 4096;

std::string KeyOf(const Origin& origin, Scope max_scope) {
  return fmt::format("{} {}", Url{origin}.ToString(), std::to_underlying(max_scope));
}

}  // namespace

Http2Session* Upstreams::FindSession(const std::string& key) {
  size_t idle = 0;
  sessions_.remove_if([&](const Shared& shared) {
    const Clock::time_point since = shared.session->idle_since();
    const bool is_stale =
        since != kNever && (++idle > limits::kIdleUpstreams || Clock::now() - since > limits::kUpstreamReuse);
    if (is_stale || !shared.session->IsUsable()) shared.session->Retire();
    return !shared.session->IsUsable();
  });
  for (const Shared& shared : sessions_) {
    if (shared.key == key && shared.session->HasRoom()) return shared.session.get();
  }
  return nullptr;
}

std::unique_ptr<Upstream> Upstreams::StartSession(const std::string& key, Stream socket) {
  socket.SetIdleLimit(limits::kIdle);
  const auto session = std::make_shared<Http2Session>(executor_, std::move(socket));
  sessions_.push_front({key, session});
  Detach(executor_, Http2Session::Run(session));
  return session->NewStream();
}

Task<std::unique_ptr<Upstream>> Upstreams::Take(const Origin& origin, Scope max_scope,
                                                HttpVersions versions) {
  const std::string key = versions == HttpVersions::kOne ? "" : KeyOf(origin, max_scope);
  if (versions == HttpVersions::kOne || chose_http1_.contains(key)) {
    if (auto idle = dialer_->TakeIdle(origin, max_scope)) co_return idle;
    co_return co_await dialer_->Connect(origin, max_scope);
  }
  // Requests that come together share the first connection, rather than make one each.
  if (!FindSession(key) && dialling_.contains(key)) {
    const std::shared_ptr<Signal> first = dialling_.at(key);
    co_await first->Wait();
  }
  if (Http2Session* session = FindSession(key)) co_return session->NewStream();

  const bool is_first =
      !chose_http1_.contains(key) && dialling_.try_emplace(key, std::make_shared<Signal>(executor_)).second;
  const OnExit done([&] {
    if (is_first) dialling_.extract(key).mapped()->Notify();
  });
  if (versions == HttpVersions::kTwo) {
    Stream socket = co_await dialer_->Open(origin, max_scope);
    co_return StartSession(key, std::move(socket));
  }
  auto connection = co_await dialer_->Connect(origin, max_scope, true);
  if (connection->stream().SpeaksHttp2()) co_return StartSession(key, connection->stream());
  UseHttp1(origin, max_scope);
  co_return connection;
}

void Upstreams::UseHttp1(const Origin& origin, Scope max_scope) {
  if (chose_http1_.size() == kRememberedServers) chose_http1_.clear();
  chose_http1_.insert(KeyOf(origin, max_scope));
}

void Upstreams::Return(const Origin& origin, std::unique_ptr<Upstream> upstream, Scope max_scope) {
  if (dynamic_cast<HttpConnection*>(upstream.get())) {
    dialer_->Return(origin,
                    std::unique_ptr<HttpConnection>(dynamic_cast<HttpConnection*>(upstream.release())),
                    max_scope);
  }
}

}  // namespace cordon::gateway
