#include "gateway/egress/resolver.h"

#include <sys/socket.h>

#include "common/http/dialer.h"
#include "common/http/limits.h"
#include "gateway/egress/dns.h"

namespace cordon::gateway {

std::string Resolver::Answer(std::string_view query) {
  return AnswerDns(query, [this](const std::string& asked, bool is_companion) -> Resolution {
    const std::string name = NormalHost(asked);
    // Programs ask these of their own accord, and no policy could allow them.
    if (name.ends_with(".arpa") || name.ends_with(".localhost") || name == "localhost")
      return "the gateway has no such names";
    try {
      const AllowRule& rule = access_->CheckDestination({name});
      const Ipv4 address = book_.AddressOf(name, rule.host != name);
      if (reported_.size() > 4096) reported_.clear();
      if (reported_.insert(name).second) {
        journal_->Write(
            Access{.kind = "name", .host = name, .address = FormatIpv4(address), .rule = rule.origin});
      }
      return address;
    } catch (const HttpError& refusal) {
      if (!is_companion) journal_->Refused("dns", name.empty() ? asked : name, refusal.cause());
      return refusal.what();
    }
  });
}

Task<> Resolver::ServeDatagrams(Fd socket) {
  Stream arrivals(co_await asio::this_coro::executor, std::move(socket), limits::kIdle);
  std::array<char, 512> query{};
  while (true) {
    co_await arrivals.AwaitReadable();
    sockaddr sender{};
    socklen_t sender_size = sizeof sender;
    const ssize_t size = recvfrom(arrivals.fd(), query.data(), query.size(), 0, &sender, &sender_size);
    const std::string answer = size > 0 ? Answer({query.data(), static_cast<size_t>(size)}) : "";
    if (!answer.empty()) sendto(arrivals.fd(), answer.data(), answer.size(), 0, &sender, sender_size);
  }
}

Task<> Resolver::ServeStream(Stream client) {
  client.SetIdleLimit(limits::kDial);
  std::array<char, 1024> buffer{};
  for (std::string unread;;) {
    const size_t length =
        unread.size() < 2 ? 0 : (static_cast<uint8_t>(unread[0]) << 8) | static_cast<uint8_t>(unread[1]);
    if (unread.size() < 2 + length) {
      const size_t size = co_await client.ReadSome(buffer);
      if (size == 0) co_return;
      unread.append(buffer.data(), size);
      continue;
    }
    std::string answer = Answer(unread.substr(2, length));
    if (answer.empty()) co_return;
    unread.erase(0, 2 + length);
    answer.insert(0, {static_cast<char>(answer.size() >> 8), static_cast<char>(answer.size())});
    co_await client.Write(answer);
  }
}

}  // namespace cordon::gateway
