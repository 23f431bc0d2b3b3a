#include "server/cluster/peers.h"

#include <algorithm>

#include <openssl/ssl.h>

#include "client/host/own_network.h"
#include "server/base/api_error.h"

namespace cordon::server {
namespace {

// A node that is busy still answers well within this.
constexpr std::chrono::seconds kPeerPatience{10};
// Shorter than a server waits for the next request.
constexpr std::chrono::seconds kPeerIdleLimit{30};
constexpr size_t kMostIdleToOnePeer = 64;

// The session's own data is its key.
unsigned int CopyKey(SSL* session, unsigned char* key, unsigned int room) {
  const auto* own = static_cast<const std::string*>(SSL_get_app_data(session));
  if (own->size() > room) return 0;
  std::ranges::copy(*own, key);
  return static_cast<unsigned int>(own->size());
}

TlsContext PeersContext() {
  TlsContext context(SSL_CTX_new(TLS_method()));
  if (!context || SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256") != 1) {
    Fail(Code::kInternal, "cannot set up TLS");
  }
  SSL_CTX_set_options(context.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_psk_server_callback(
      context.get(), [](SSL* session, const char* /*identity*/, unsigned char* key, unsigned int room) {
        return CopyKey(session, key, room);
      });
  SSL_CTX_set_psk_client_callback(
      context.get(), [](SSL* session, const char* /*hint*/, char* identity, unsigned int identity_room,
                        unsigned char* key, unsigned int room) {
        std::snprintf(identity, identity_room, "node");
        return CopyKey(session, key, room);
      });
  return context;
}

// `key` must outlive the handshake.
TlsSession SessionWith(SSL_CTX* context, const std::string& key) {
  TlsSession session(SSL_new(context));
  if (!session) Fail(Code::kInternal, "cannot set up TLS");
  SSL_set_app_data(session.get(), &key);
  return session;
}

}  // namespace

void RefuseAsUnreachable() { Refuse(503, "the node that has it cannot be reached"); }

Peers::Peers(Executor executor, const client::Environment& environment, const Signer& signer,
             const std::string& own_id)
    : executor_(std::move(executor)),
      environment_(&environment),
      signer_(&signer),
      own_key_(signer.TokenFor("node", own_id)),
      context_(PeersContext()),
      lost_(executor_) {}

TlsSession Peers::NewSession() const {
  TlsSession session = SessionWith(context_.get(), own_key_);
  SSL_set_accept_state(session.get());
  return session;
}

Task<PeerConnection> Peers::Dial(const NodeState& node) {
  auto& idle = known_[node.id].idle;
  while (!idle.empty()) {
    auto [since, connection] = std::move(idle.front());
    idle.pop_front();
    if (Clock::now() < since + kPeerIdleLimit && connection->stream().IsQuiet())
      co_return std::move(connection);
  }
  const auto address = Address::Parse(node.address);
  if (!address) Fail(Code::kDamaged, "node {} has no address", node.id);
  Stream stream =
      co_await ConnectTo(client::MakeTcpSocket(!address->AsIpv4()), *address, node.port, kPeerPatience);
  const std::string key = signer_->TokenFor("node", node.id);
  TlsSession session = SessionWith(context_.get(), key);
  SSL_set_connect_state(session.get());
  // It trusts no authority, so a certificate cannot stand in for the key.
  SSL_set_verify(session.get(), SSL_VERIFY_PEER, nullptr);
  co_await stream.StartTls(std::move(session));
  co_return std::make_unique<HttpConnection>(stream);
}

Task<PeerConnection> Peers::Connect(NodeState node) {
  try {
    if (!IsLost(node.id)) co_return co_await Dial(node);
  } catch (const Error&) {
    co_return nullptr;  // The probes say why, if it lasts.
  }
  co_return nullptr;
}

void Peers::Return(const std::string& node, PeerConnection connection) {
  if (!connection->HasReadBody() || !connection->KeepsAlive() || connection->HasUnreadBytes()) return;
  auto& idle = known_[node].idle;
  idle.emplace_front(Clock::now(), std::move(connection));
  if (idle.size() > kMostIdleToOnePeer) idle.pop_back();
}

Task<std::string> Peers::AskHealth(const NodeState& node) {
  try {
    PeerConnection connection = co_await Dial(node);
    Request request;
    request.method = "GET";
    request.target = "/health";
    request.headers.Add("Host", "node");
    connection->Begin(request);
    connection->End("");
    co_await connection->Write("");
    co_await connection->ReadResponse(false);
    co_await connection->ReadWholeBody(kKiB);
    Return(node.id, std::move(connection));
    co_return "";
  } catch (const Error& error) {
    co_return error.what();
  }
}

Task<> Peers::ProbeOne(NodeState node) {
  const OnExit done([&] { known_[node.id].is_probed = false; });
  const auto began = Clock::now();
  const std::optional<std::string> failure = co_await Within(kPeerPatience, AskHealth(node));
  Known& known = known_[node.id];
  known.failing_since = failure == "" ? kNever : std::min(known.failing_since, began);
  if (failure != "") {
    if (Clock::now() - known.failing_since >= kPeerPatience)
      NoteLost(node, failure.value_or("it does not answer"));
  } else if (std::exchange(known.is_lost, false)) {
    environment_->Notify(fmt::format("node {} is back", node.id));
  }
}

void Peers::Probe(const std::vector<NodeState>& nodes) {
  for (const NodeState& node : nodes) {
    if (!std::exchange(known_[node.id].is_probed, true)) Detach(executor_, ProbeOne(node));
  }
  std::erase_if(known_, [](const auto& node) { return !node.second.is_probed; });
}

void Peers::NoteLost(const NodeState& node, std::string_view cause) {
  if (std::exchange(known_[node.id].is_lost, true)) return;
  environment_->Notify(
      fmt::format("node {0} at {1} is lost: {2}; if it is gone for good, move nodes/{0}.json to departed/ in "
                  "the shared folder",
                  node.id, node.address, cause));
  known_[node.id].idle.clear();
  lost_.Notify();
}

Task<> Peers::FailWhenLost(std::string node) {
  while (!IsLost(node)) co_await lost_.Wait();
  RefuseAsUnreachable();
}

}  // namespace cordon::server
