#include "gateway/git/ssh_bridge.h"

#include <algorithm>
#include <array>
#include <map>

#include "common/base/text.h"
#include "common/policy/git_remote.h"
#include "gateway/core/limits.h"
#include "gateway/git/fetch_negotiation.h"
#include "gateway/git/push.h"

namespace cordon::gateway::git {
namespace {

constexpr size_t kSmallMessage = 64 * kKiB;
constexpr std::string_view kDone = "0009done\n";

// What the client sends.
class ClientInput {
 public:
  ClientInput(Stream stream, Memory& memory) : stream_(std::move(stream)), memory_(&memory) {}

  // Valid until the next read. Empty at the end.
  Task<std::string_view> ReadSome() {
    if (unread_.empty()) co_await Fill();
    co_return std::exchange(unread_, {});
  }

  // Up to a flush, or to "done" if it `may_be_done`. Empty at the end.
  Task<std::string> ReadMessage(bool may_be_done = false) {
    std::string message;
    for (FlushFinder end; !end.has_found() && !(may_be_done && message.ends_with(kDone));) {
      if (unread_.empty()) co_await Fill();
      if (unread_.empty()) co_return "";
      const size_t size = end.Feed(unread_);
      if (message.append(unread_.substr(0, size)).size() > limits::kFetchRequestBytes)
        throw Unreadable("its request is too large");
      unread_.remove_prefix(size);
      if (message.size() > kSmallMessage && !lease_)
        lease_ = co_await memory_->Take(4 * limits::kFetchRequestBytes);
    }
    co_return message;
  }

 private:
  Task<> Fill() {
    const size_t size = co_await stream_.ReadSome(buffer_);
    unread_ = {buffer_.data(), size};
  }

  Stream stream_;
  Memory* memory_;
  std::optional<Memory::Lease> lease_;  // For a large message, and the copies of it.
  std::array<char, 32 * kKiB> buffer_{};
  std::string_view unread_;
};

// One request that the bridge makes. A successful reply goes on to the client.
class BridgedRequest final : public Downstream {
 public:
  // With `rest`, the body goes on with all that the client still sends.
  BridgedRequest(Stream client, std::string body, ClientInput* rest = nullptr)
      : client_(std::move(client)), body_(std::move(body)), rest_(rest) {}

  // Leaves out the reply's first message, if that starts so.
  void SkipMessage(std::string_view start) { skipped_start_ = start; }
  // The start of what went to the client, or of the refusal.
  const std::string& reply() const { return reply_; }
  bool IsRefused() const { return status_ != 200; }

  Task<std::string_view> ReadBody() override {
    if (!std::exchange(has_given_body_, true) || !rest_) co_return body_;
    const std::string_view piece = co_await rest_->ReadSome();
    if (piece.empty()) rest_ = nullptr;
    body_.clear();
    co_return piece;
  }
  bool HasReadBody() const override { return (has_given_body_ || body_.empty()) && !rest_; }

  void Begin(const Response& response, bool /*answers_head_request*/) override { status_ = response.status; }
  void End(std::string_view last_of_body) override {
    queued_ += last_of_body;
    has_ended_ = true;
  }

  Task<> Write(std::string_view body) override {
    queued_ += body;
    if (skipped_start_ && !IsRefused() && !SkipFirstMessage()) co_return;
    reply_.append(queued_, 0, kSmallMessage - reply_.size());
    if (!IsRefused()) co_await client_.Write(queued_);
    queued_.clear();
  }

  // The client closes its side once it has sent a pack, so only a failed write shows that it has gone.
  bool HasHungUp() const override { return false; }
  Task<bool> AwaitHangUp() override {
    while (true) co_await Sleep(limits::kIdle);
  }

 private:
  // Returns whether that is done.
  bool SkipFirstMessage() {
    if (!skipping_) {
      if (queued_.size() < 4 + skipped_start_->size() && !has_ended_ && !skipped_start_->empty())
        return false;
      if (skipped_start_->empty() || (queued_.size() > 4 && queued_.substr(4).starts_with(*skipped_start_)))
        skipping_.emplace();
    }
    if (skipping_) queued_.erase(0, skipping_->Feed(queued_));
    if (!skipping_ || skipping_->has_found()) skipped_start_.reset();
    return !skipped_start_;
  }

  Stream client_;
  std::string body_;
  ClientInput* rest_;
  bool has_given_body_ = false;
  int status_ = 0;
  std::optional<std::string_view> skipped_start_;
  std::optional<FlushFinder> skipping_;
  std::string queued_;
  std::string reply_;
  bool has_ended_ = false;
};

class Bridge {
 public:
  Bridge(Stream client, SshCommand command, Memory& memory, std::function<Task<>(Exchange&)> serve)
      : client_(client),
        input_(std::move(client), memory),
        command_(std::move(command)),
        serve_(std::move(serve)) {}

  Task<> Run() {
    BridgedRequest refs(client_, "");
    refs.SkipMessage("# service=");
    co_await SendOrReport(refs, std::nullopt);
    if (refs.IsRefused()) co_return;
    const bool is_version_2 = refs.reply().size() > 4 && refs.reply().substr(4).starts_with("version 2");
    if (!is_version_2) command_.protocol.clear();
    if (command_.program == "git-receive-pack") co_return co_await ServePush();
    auto fetch = is_version_2 ? ServeCommands() : ServeOlderFetch();
    co_await std::move(fetch);
  }

 private:
  // With no `post`, it asks for the refs.
  Task<> Send(BridgedRequest& bridged, std::optional<BodySize> post) {
    Request request;
    request.method = post ? "POST" : "GET";
    request.target = (post ? "/" : "/info/refs?service=") + command_.program;
    request.body_size = post.value_or(0);
    if (!command_.protocol.empty()) request.headers.Add("Git-Protocol", command_.protocol);
    Exchange exchange(bridged, std::move(request));
    co_await serve_(exchange);
  }

  Task<> SendOrReport(BridgedRequest& bridged, std::optional<BodySize> post) {
    co_await Send(bridged, post);
    if (bridged.IsRefused())
      co_await client_.Write(ToPktLine("ERR " + Printable(Trim(bridged.reply()).substr(0, 2000))));
  }

  // Returns the start of the reply, or nothing if the request was refused.
  Task<std::optional<std::string>> Post(std::string body, bool skips_first_message) {
    const BodySize size = body.size();
    BridgedRequest bridged(client_, std::move(body));
    if (skips_first_message) bridged.SkipMessage("");
    co_await SendOrReport(bridged, size);
    co_return bridged.IsRefused() ? std::nullopt : std::optional(bridged.reply());
  }

  Task<> ServeCommands() {
    while (true) {
      std::string request = co_await input_.ReadMessage();
      if (request.size() <= kFlush.size()) co_return;
      const auto reply = co_await Post(std::move(request), false);
      if (!reply) co_return;
    }
  }

  Task<> ServeOlderFetch() {
    std::string wants = co_await input_.ReadMessage();
    if (wants.size() <= kFlush.size()) co_return;
    FetchNegotiation negotiation(std::move(wants));
    std::optional<std::string> reply = "";
    if (negotiation.Deepens()) reply = co_await Post(negotiation.RequestFor(""), false);
    while (reply) {
      const std::string haves = co_await input_.ReadMessage(true);
      if (haves.empty()) co_return;
      reply = co_await Post(negotiation.RequestFor(haves), negotiation.Deepens());
      if (!reply || haves.ends_with(kDone)) co_return;
      negotiation.NoteCommon(*reply);
    }
  }

  Task<> ServePush() {
    std::string commands = co_await input_.ReadMessage();
    Push push;
    if (!push.Parse(commands) || push.updates().empty()) co_return;
    const bool has_pack = !std::ranges::all_of(push.updates(), &RefUpdate::Deletes);
    const BodySize size = has_pack ? BodySize() : commands.size();
    BridgedRequest bridged(client_, std::move(commands), has_pack ? &input_ : nullptr);
    co_await Send(bridged, size);
    if (!bridged.IsRefused()) co_return;
    while (!bridged.HasReadBody()) co_await bridged.ReadBody();
    std::map<std::string, std::string> reasons;
    for (const RefUpdate& update : push.updates())
      reasons[update.ref] = Replaced(std::string(Trim(bridged.reply()).substr(0, 400)), "cordon: ", "");
    co_await client_.Write(push.Rejection(reasons));
  }

  Stream client_;
  ClientInput input_;
  SshCommand command_;
  std::function<Task<>(Exchange&)> serve_;
};

}  // namespace

std::optional<SshCommand> SshCommand::FromQuery(std::string_view query) {
  std::map<std::string_view, std::string> given;
  for (const auto parameter : Split(query, '&')) {
    given[parameter.substr(0, parameter.find('='))] =
        PercentDecoded(parameter.substr(parameter.find('=') + 1));
  }
  // Git quotes the path for a shell, and git-lfs does not. No listed repository has a space in its path.
  const auto words = Split(given["command"], ' ');
  if (words.size() < 2) return std::nullopt;
  const std::string path = Replaced(std::string(words[1]), "'", "");
  try {
    const uint16_t port = given["port"].empty() ? uint16_t{22} : ParsePort(given["port"]);
    const std::string url = HttpsRemote(
        fmt::format("ssh://{}:{}/{}", given["host"], port, path.substr(path.starts_with('/') ? 1 : 0)));
    return SshCommand{Lowercase(given["host"]), port, std::string(words[0]), url,
                      given["protocol"].contains("version=2") ? "version=2" : ""};
  } catch (const Error&) {
    return std::nullopt;
  }
}

Task<> BridgeSsh(Stream client, SshCommand command, Memory& memory, std::function<Task<>(Exchange&)> serve) {
  Bridge bridge(std::move(client), std::move(command), memory, std::move(serve));
  co_await bridge.Run();
}

}  // namespace cordon::gateway::git
