#include "gateway/egress/resolver.h"

#include <sys/socket.h>

#include "common/base/text.h"
#include "common/http/dialer.h"
#include "common/http/limits.h"
#include "gateway/egress/dns.h"

namespace cordon::gateway {
namespace {

constexpr size_t kMaxLookups = 32;

// The host that "_mongodb._tcp.db.example.org" or "_dmarc.example.org" is about. Such labels are few and
// short, so they carry little to the domain's name server.
std::string HostOfService(std::string name) {
  constexpr size_t kLongestLabel = 20;
  for (int labels = 0; labels < 2 && name.starts_with('_') && name.find('.') <= kLongestLabel; ++labels)
    name.erase(0, name.find('.') + 1);
  return name;
}

}  // namespace

void Resolver::RecordOnce(const std::string& name, const std::string& address, const std::string& rule) {
  if (reported_.size() > 4096) reported_.clear();
  if (reported_.insert(name + " " + address).second)
    services_->journal.Write(Access{.kind = "name", .host = name, .address = address, .rule = rule});
}

Ipv4 Resolver::StandInFor(const std::string& name) {
  const RuleEngine& engine = access_->engine();
  if (engine.HasDoor({name}) &&
      engine.CheckDestination({name}, NowMs()).verdict == Decision::Verdict::kRefuse)
    return book_.AddressOf(name, true);
  const AllowRule& rule = access_->CheckDestination({name});
  const Ipv4 address = book_.AddressOf(name, rule.host != name);
  RecordOnce(name, FormatIpv4(address), rule.origin);
  return address;
}

Task<std::string> Resolver::LookUp(const std::string& name, uint16_t type) {
  const std::string host = HostOfService(name);
  const Destination whole{name};
  const bool is_listed =
      access_->engine().CheckDestination(whole, NowMs()).verdict != Decision::Verdict::kRefuse;
  const AllowRule& rule = access_->CheckDestination({is_listed ? name : host});
  if (rule.ask) {
    throw HttpError(RefusalCode::kRequestNotAllowed,
                    fmt::format("its rule ({}) asks first, so only its address is given", rule.origin));
  }
  services_->guard.CheckName(whole);
  services_->guard.CheckName({host});
  if (lookups_ == kMaxLookups || !services_->guard.CountUpload(name.size())) co_return "";
  ++lookups_;
  const OnExit done([this] { --lookups_; });
  const std::string origin = rule.origin;
  const Scope max_scope = rule.is_private ? Scope::kPrivate : Scope::kPublic;

  Question question;
  question.kind = "lookup";
  question.object = "host:" + host;
  question.facts["host"] = host;
  question.facts["name"] = name;
  co_await services_->authorizer.Require(std::move(question));
  RecordOnce(name, "", origin);
  // The records of a private host describe the caller's own network.
  const auto addresses = co_await services_->caller.LookUp(host);
  for (const HostAddress& address : addresses) services_->guard.Check({.host = host}, address, max_scope);
  LookUpRecords request;
  request.name = name;
  request.type = type;
  const Caller::Answer answer = co_await services_->caller.Ask(request);
  co_return FromBase64(answer.message.records);
}

Task<std::string> Resolver::Answer(std::string message, bool is_datagram) {
  const auto query = DnsQuery::Parse(message);
  if (!query) co_return "";
  const std::string name = NormalHost(query->name());
  // Programs ask these of their own accord, and no policy could allow them.
  if (name.ends_with(".arpa") || name.ends_with(".localhost") || name == "localhost")
    co_return query->Refusal("the gateway has no such names");
  try {
    if (!query->NeedsLookUp() || IsInternal(name)) co_return query->ReplyWith(StandInFor(name));
    const std::string records = co_await LookUp(name, query->type());
    co_return query->ReplyFrom(records, is_datagram);
  } catch (const HttpError& refusal) {
    if (!query->IsCompanion())
      services_->journal.Refused("dns", name.empty() ? query->name() : name, refusal.cause());
    co_return query->Refusal(refusal.what());
  } catch (const Error&) {
    co_return query->ReplyFrom("", is_datagram);
  }
}

Task<> Resolver::AnswerDatagram(int socket, sockaddr sender, std::string message) {
  const std::string answer = co_await Answer(std::move(message), true);
  if (!answer.empty()) sendto(socket, answer.data(), answer.size(), 0, &sender, sizeof sender);
}

Task<> Resolver::ServeDatagrams(Fd socket) {
  const Executor executor = co_await asio::this_coro::executor;
  Stream arrivals(executor, std::move(socket), limits::kIdle);
  std::array<char, 512> query{};
  while (true) {
    co_await arrivals.AwaitReadable();
    sockaddr sender{};
    socklen_t sender_size = sizeof sender;
    const ssize_t size = recvfrom(arrivals.fd(), query.data(), query.size(), 0, &sender, &sender_size);
    if (size > 0) Detach(executor, AnswerDatagram(arrivals.fd(), sender, std::string(query.data(), size)));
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
    std::string answer = co_await Answer(unread.substr(2, length), false);
    if (answer.empty()) co_return;
    unread.erase(0, 2 + length);
    answer.insert(0, {static_cast<char>(answer.size() >> 8), static_cast<char>(answer.size())});
    co_await client.Write(answer);
  }
}

}  // namespace cordon::gateway
