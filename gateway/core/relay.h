#pragma once

#include "common/http/exchange.h"
#include "gateway/core/services.h"

namespace cordon::gateway {

// A request that a door has approved, with the real credential in it.
struct Outbound {
  Origin origin;
  Request request;
  // Masked wherever they appear in the reply, as are the run's SentSecrets for the host.
  std::vector<std::string> secrets;
  // What the door has read of the body, which is freed once sent. If the request's size is more, or unknown,
  // the rest is streamed from the client.
  std::string body;
  Memory::Lease memory;
  Scope max_scope = Scope::kPrivate;
  // Set by the egress door. Cookies, encodings and WebSockets pass unchanged unless a secret needs masking.
  bool is_egress = false;
  // The body is then kept until the reply's head has passed the filter.
  bool may_be_resent = false;
  // Set if the door has reached the server in its own way.
  std::unique_ptr<Upstream> connection;

  void SetBody(std::string whole, Memory::Lease lease) {
    request.body_size = whole.size();
    body = std::move(whole);
    memory = std::move(lease);
  }
};

// Lets a door observe or change a reply. The base class passes it through.
class ReplyFilter : Immovable {
 public:
  virtual ~ReplyFilter() = default;

  // Whether to go on reading when the client has hung up.
  virtual bool ContinuesWithoutClient() const { return false; }
  virtual void OnSending() {}
  // May throw, to give the client another answer.
  virtual void OnHead(Response& /*head*/) {}
  // Both return what the client should get, valid until the next call.
  virtual std::string_view OnBody(std::string_view piece) { return piece; }
  virtual std::string_view OnEnd() { return {}; }
  // Called after the piece has been sent to the client, so work done here adds no latency.
  virtual void OnPassed(std::string_view /*piece*/) {}
};

// Sends the request and streams the reply back, each no faster than the far side takes it.
Task<> Relay(Exchange& exchange, Services& services, Outbound& outbound, ReplyFilter& filter);

}  // namespace cordon::gateway
