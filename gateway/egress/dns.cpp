#include "gateway/egress/dns.h"

#include <arpa/inet.h>
#include <stdbool.h>

#include <algorithm>
#include <array>

#include <ldns/ldns.h>

#include "common/base/owned.h"

namespace cordon::gateway {
namespace {

using DnsMessage = Owned<ldns_pkt, ldns_pkt_free>;

// A short TTL, because a grant can be added or revoked at any time.
constexpr uint32_t kSecondsToLive = 1;
constexpr size_t kLargestDatagram = 512;
constexpr size_t kLargestMessage = 65535;

// Null if it is malformed.
DnsMessage ReadMessage(std::string_view wire) {
  ldns_pkt* parsed = nullptr;
  const ldns_status status =
      ldns_wire2pkt(&parsed, reinterpret_cast<const uint8_t*>(wire.data()), wire.size());
  return DnsMessage(status == LDNS_STATUS_OK ? parsed : nullptr);
}

std::string WireOf(const DnsMessage& message) {
  uint8_t* wire = nullptr;
  size_t size = 0;
  if (ldns_pkt2wire(&wire, message.get(), &size) != LDNS_STATUS_OK) return {};
  const Owned<uint8_t, std::free> owned(wire);
  return {reinterpret_cast<const char*>(wire), size};
}

const ldns_rr* QuestionOf(const DnsMessage& message) {
  return ldns_rr_list_rr(ldns_pkt_question(message.get()), 0);
}

DnsMessage StartReply(std::string_view query, ldns_pkt_rcode code) {
  DnsMessage reply = ReadMessage(query);
  ldns_pkt_set_qr(reply.get(), true);
  ldns_pkt_set_ra(reply.get(), true);
  ldns_pkt_set_ad(reply.get(), false);
  ldns_pkt_set_rcode(reply.get(), code);
  return reply;
}

// The reply owns the record, which has no data yet.
ldns_rr* AddRecord(const DnsMessage& reply, ldns_pkt_section section, ldns_rr_type type) {
  ldns_rr* record = ldns_rr_new();
  ldns_rr_set_owner(record, ldns_rdf_clone(ldns_rr_owner(QuestionOf(reply))));
  ldns_rr_set_type(record, type);
  ldns_rr_set_ttl(record, kSecondsToLive);
  ldns_pkt_push_rr(reply.get(), section, record);
  return record;
}

}  // namespace

std::optional<DnsQuery> DnsQuery::Parse(std::string_view message) {
  // Only the question is read: ldns need not see whatever else the agent has put in.
  DnsQuery query;
  std::string& asked = query.message_ = message.substr(0, kLargestDatagram);
  if (asked.size() < LDNS_HEADER_SIZE || asked.substr(4, 2) != std::string_view("\0\1", 2))
    return std::nullopt;
  asked.replace(6, 6, 6, '\0');
  const DnsMessage parsed = ReadMessage(asked);
  if (!parsed || ldns_pkt_qr(parsed.get()) || ldns_pkt_get_opcode(parsed.get()) != LDNS_PACKET_QUERY)
    return std::nullopt;
  const Owned<char, std::free> name(ldns_rdf2str(ldns_rr_owner(QuestionOf(parsed))));
  if (!name) return std::nullopt;
  query.name_ = name.get();
  query.type_ = static_cast<uint16_t>(ldns_rr_get_type(QuestionOf(parsed)));
  return query;
}

bool DnsQuery::IsCompanion() const { return type_ == LDNS_RR_TYPE_AAAA || type_ == LDNS_RR_TYPE_HTTPS; }

bool DnsQuery::NeedsLookUp() const {
  constexpr std::array kTypes = {LDNS_RR_TYPE_SRV,   LDNS_RR_TYPE_TXT,   LDNS_RR_TYPE_MX,  LDNS_RR_TYPE_NS,
                                 LDNS_RR_TYPE_SOA,   LDNS_RR_TYPE_CNAME, LDNS_RR_TYPE_CAA, LDNS_RR_TYPE_NAPTR,
                                 LDNS_RR_TYPE_SSHFP, LDNS_RR_TYPE_TLSA,  LDNS_RR_TYPE_URI};
  return std::ranges::count(kTypes, type_) > 0;
}

std::string DnsQuery::ReplyWith(Ipv4 address) const {
  const DnsMessage reply = StartReply(message_, LDNS_RCODE_NOERROR);
  if (const uint32_t data = htonl(address); type_ == LDNS_RR_TYPE_A) {
    ldns_rr_push_rdf(AddRecord(reply, LDNS_SECTION_ANSWER, LDNS_RR_TYPE_A),
                     ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, sizeof data, &data));
  }
  return WireOf(reply);
}

std::string DnsQuery::ReplyFrom(std::string_view servers_reply, bool is_datagram) const {
  const DnsMessage real = ReadMessage(servers_reply);
  const DnsMessage reply = StartReply(message_, real ? ldns_pkt_get_rcode(real.get()) : LDNS_RCODE_SERVFAIL);
  for (size_t index = 0; real && index < ldns_rr_list_rr_count(ldns_pkt_answer(real.get())); ++index) {
    const ldns_rr* given = ldns_rr_list_rr(ldns_pkt_answer(real.get()), index);
    if (ldns_rr_get_type(given) != type_) continue;
    ldns_rr* record = AddRecord(reply, LDNS_SECTION_ANSWER, ldns_rr_get_type(given));
    for (size_t field = 0; field < ldns_rr_rd_count(given); ++field)
      ldns_rr_push_rdf(record, ldns_rdf_clone(ldns_rr_rdf(given, field)));
  }
  std::string wire = WireOf(reply);
  if (wire.size() <= (is_datagram ? kLargestDatagram : kLargestMessage)) return wire;
  const DnsMessage truncated = StartReply(message_, LDNS_RCODE_NOERROR);
  ldns_pkt_set_tc(truncated.get(), true);  // The client then asks again over TCP.
  return WireOf(truncated);
}

std::string DnsQuery::Refusal(std::string_view reason) const {
  const DnsMessage reply = StartReply(message_, LDNS_RCODE_NXDOMAIN);
  std::string text = "cordon: " + std::string(reason.substr(0, 192));  // dig shows this.
  text.insert(text.begin(), static_cast<char>(text.size()));
  ldns_rr_push_rdf(AddRecord(reply, LDNS_SECTION_ADDITIONAL, LDNS_RR_TYPE_TXT),
                   ldns_rdf_new_frm_data(LDNS_RDF_TYPE_STR, text.size(), text.data()));
  return WireOf(reply);
}

}  // namespace cordon::gateway
