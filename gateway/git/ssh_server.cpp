#include "gateway/git/ssh_server.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include <boost/asio/this_coro.hpp>

#include "common/base/text.h"
#include "common/http/inflater.h"
#include "gateway/core/limits.h"
#include "gateway/git/pkt_line.h"

namespace cordon::gateway::git {
namespace {

constexpr std::chrono::seconds kLoginLimit{60};
constexpr std::chrono::seconds kSpareLife{10};
constexpr size_t kMaxSpares = 2;

}  // namespace

// One ssh process.
class SshServer::Session : Immovable {
 public:
  Session(const Executor& its_executor, GitService its_service, Fd socket, Fd errors)
      : executor(its_executor),
        service(its_service),
        stream(its_executor, std::move(socket), kLoginLimit),
        errors_(std::move(errors)) {}

  // The next piece, which stays unread until it is skipped. Empty at the end.
  Task<std::string_view> Peek() {
    if (unread_.empty()) {
      const size_t size = co_await stream.ReadSome(buffer_);
      unread_ = {buffer_.data(), size};
    }
    co_return unread_;
  }
  void Skip(size_t size) { unread_.remove_prefix(size); }

  // Reads until the first pkt-line shows the version of the protocol. Returns false if ssh ends first.
  Task<bool> AwaitGreeting() {
    constexpr std::string_view kVersion2 = "version 2";
    size_t size = 0;
    for (size_t added = 1; added > 0 && size < 4 + kVersion2.size() &&
                           !std::string_view(buffer_.data(), size).starts_with(kFlush);
         size += added)
      added = co_await stream.ReadSome(std::span(buffer_).subspan(size));
    unread_ = {buffer_.data(), size};
    is_version_2 = size > 4 && unread_.substr(4).starts_with(kVersion2);
    co_return size > 0;
  }

  // The last lines, where ssh and the forges put the cause.
  std::string Errors() const {
    std::string text = ReadAgain(*errors_, "ssh's errors");
    std::erase_if(text, [](char byte) { return byte == '\0' || byte == '\r'; });
    const std::string_view said = Trim(text);
    return said.empty() ? "it ended without a word"
                        : Replaced(std::string(said.substr(said.size() - std::min<size_t>(said.size(), 400))),
                                   "\n", " ");
  }

  Executor executor;
  GitService service;
  Stream stream;
  bool is_version_2 = false;
  bool has_advertised = false;
  Clock::time_point spare_until;

 private:
  Fd errors_;
  std::array<char, 64 * kKiB> buffer_{};
  std::string_view unread_;
};

// One request over a session. In version 2, a reply ends in a flush, and the session goes on. In the older
// protocols, the server is told that nothing more will come, and answers as a stateless one does.
class SshServer::SshUpstream final : public Upstream {
 public:
  SshUpstream(SshServer& server, std::shared_ptr<Session> session)
      : server_(&server), session_(std::move(session)) {}
  ~SshUpstream() override {
    if (ends_at_flush_ && has_ended_ && is_sent_)
      BestEffort([this] { server_->KeepForNextRequest(std::move(session_)); });
  }

  void Begin(const Request& request) override {
    wants_refs_ = request.method == "GET";
    ends_at_flush_ = wants_refs_ || session_->is_version_2;
    if (request.headers.Count("content-encoding") > 0) inflater_.emplace();
    if (wants_refs_) preface_ = ToPktLine(fmt::format("# service={}\n", Name())) + std::string(kFlush);
  }

  void End(std::string_view /*last_of_body*/) override { is_ending_ = true; }

  Task<> Write(std::string_view body) override {
    for (std::string_view plain; inflater_ && !(plain = inflater_->Next(body)).empty();)
      co_await session_->stream.Write(plain);
    if (!inflater_) co_await session_->stream.Write(body);
    is_sent_ = is_ending_;
    if (is_ending_ && !ends_at_flush_) session_->stream.EndWriting();
  }

  Task<Response> ReadResponse(bool /*answers_head_request*/) override {
    for (FlushFinder refs; !wants_refs_ && !session_->has_advertised;
         session_->has_advertised = refs.has_found()) {
      const std::string_view piece = co_await session_->Peek();
      if (piece.empty()) Fail(Code::kConnectionFailed, "ssh ended early");
      session_->Skip(refs.Feed(piece));
    }
    session_->has_advertised = true;
    Response response;
    response.headers.Add(
        "Content-Type", fmt::format("application/x-{}-{}", Name(), wants_refs_ ? "advertisement" : "result"));
    response.body_size = std::nullopt;
    co_return response;
  }

  Task<std::string_view> ReadBody() override {
    if (!preface_.empty() && !std::exchange(has_prefaced_, true)) co_return preface_;
    std::string_view piece = co_await session_->Peek();
    if (piece.empty()) ends_at_flush_ = false;  // As after an ERR line, which git will show.
    if (ends_at_flush_) piece = piece.substr(0, end_.Feed(piece));
    session_->Skip(piece.size());
    has_ended_ = piece.empty() || end_.has_found();
    co_return piece;
  }

  bool HasReadBody() const override { return has_ended_; }
  bool HasUnreadBytes() const override { return true; }

 private:
  std::string_view Name() const {
    return session_->service == GitService::kUploadPack ? "git-upload-pack" : "git-receive-pack";
  }

  SshServer* server_;
  std::shared_ptr<Session> session_;
  std::optional<Inflater> inflater_;
  std::string preface_;
  FlushFinder end_;
  bool wants_refs_ = false;
  bool ends_at_flush_ = false;
  bool has_prefaced_ = false;
  bool is_ending_ = false;
  bool is_sent_ = false;
  bool has_ended_ = false;
};

Task<std::shared_ptr<SshServer::Session>> SshServer::Start(GitService service, bool version_2) {
  services_->guard.CheckName(destination_);
  if (services_->guard.HasDenials()) {
    const auto addresses = co_await services_->caller.LookUp(destination_.host);
    for (const HostAddress& address : addresses)
      services_->guard.Check({true, destination_.host, *destination_.port}, address, Scope::kPrivate);
  }
  const StartSsh request{.repository = repository_, .service = service, .version_2 = version_2};
  Caller::Answer answer = co_await services_->caller.Ask(request);
  FdQueue fds(std::move(answer.fds));
  Fd socket = fds.Take();
  Check(fcntl(*socket, F_SETFL, O_NONBLOCK), "unblock a socket");
  const Executor executor = co_await asio::this_coro::executor;
  auto session = std::make_shared<Session>(executor, service, std::move(socket), fds.Take());
  session->stream.SetWriteLimiter([this](size_t bytes) { return services_->guard.CountUpload(bytes); });
  const bool has_started = co_await session->AwaitGreeting();
  if (!has_started) Fail(Code::kConnectionFailed, "{}", session->Errors());
  has_worked_ = true;
  session->stream.SetIdleLimit(limits::kIdle);
  co_return session;
}

Task<std::unique_ptr<Upstream>> SshServer::Connect(GitService service, bool version_2, bool wants_refs) {
  std::erase_if(spare_, [](const auto& spare) { return !spare->stream.IsQuiet(); });
  const auto fits = [&](const auto& spare) {
    return spare->service == service && spare->is_version_2 == version_2;
  };
  std::shared_ptr<Session> session;
  if (const auto spare = std::ranges::find_if(spare_, fits); spare != spare_.end() && !wants_refs) {
    session = *spare;
    spare_.erase(spare);
  }
  if (!session) session = co_await Start(service, version_2);
  co_return std::make_unique<SshUpstream>(*this, std::move(session));
}

void SshServer::KeepForNextRequest(std::shared_ptr<Session> session) {
  session->spare_until = After(kSpareLife);
  Detach(session->executor, ExpireSpares());
  spare_.push_front(std::move(session));
  if (spare_.size() > kMaxSpares) spare_.pop_back();
}

Task<> SshServer::ExpireSpares() {
  co_await Sleep(kSpareLife);
  std::erase_if(spare_, [](const auto& spare) { return spare->spare_until <= Clock::now(); });
}

Task<json::value> SshServer::AuthenticateLfs(GitService service) {
  const auto session = co_await Start(service, false);
  std::string text;
  while (text.size() < 64 * kKiB) {
    const std::string_view piece = co_await session->Peek();
    if (piece.empty()) break;
    text += piece;
    session->Skip(piece.size());
  }
  co_return ParseJson(text);
}

}  // namespace cordon::gateway::git
