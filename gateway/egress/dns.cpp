#include "gateway/egress/dns.h"

#include <arpa/inet.h>
#include <stdbool.h>

#include <ldns/ldns.h>

#include "common/base/owned.h"

namespace cordon::gateway {
namespace {

// A short TTL, because a grant can be added or revoked at any time.
constexpr uint32_t kSecondsToLive = 1;

void AddRecord(ldns_pkt* reply, ldns_pkt_section section, const ldns_rr* question, ldns_rr_type type,
               ldns_rdf* data) {
  ldns_rr* record = ldns_rr_new();
  ldns_rr_set_owner(record, ldns_rdf_clone(ldns_rr_owner(question)));
  ldns_rr_set_type(record, type);
  ldns_rr_set_ttl(record, kSecondsToLive);
  ldns_rr_push_rdf(record, data);
  ldns_pkt_push_rr(reply, section, record);
}

void Fill(ldns_pkt* reply, const ldns_rr* question, const Resolution& resolution) {
  if (const auto* reason = std::get_if<std::string>(&resolution)) {
    ldns_pkt_set_rcode(reply, LDNS_RCODE_NXDOMAIN);
    std::string text = ("cordon: " + *reason).substr(0, 200);  // dig shows this.
    text.insert(text.begin(), static_cast<char>(text.size()));
    AddRecord(reply, LDNS_SECTION_ADDITIONAL, question, LDNS_RR_TYPE_TXT,
              ldns_rdf_new_frm_data(LDNS_RDF_TYPE_STR, text.size(), text.data()));
  } else if (ldns_rr_get_type(question) == LDNS_RR_TYPE_A) {
    const uint32_t address = htonl(std::get<Ipv4>(resolution));
    AddRecord(reply, LDNS_SECTION_ANSWER, question, LDNS_RR_TYPE_A,
              ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, sizeof address, &address));
  }
}

}  // namespace

std::string AnswerDns(std::string_view query,
                      const std::function<Resolution(const std::string&, bool)>& resolve) {
  // Only the question is read: ldns need not see whatever else the agent has put in.
  std::string asked(query.substr(0, 512));
  if (asked.size() < LDNS_HEADER_SIZE || asked.substr(4, 2) != std::string_view("\0\1", 2)) return {};
  asked.replace(6, 6, 6, '\0');
  ldns_pkt* parsed = nullptr;
  if (ldns_wire2pkt(&parsed, reinterpret_cast<const uint8_t*>(asked.data()), asked.size()) != LDNS_STATUS_OK)
    return {};
  const Owned<ldns_pkt, ldns_pkt_free> message(parsed);
  if (ldns_pkt_qr(parsed) || ldns_pkt_get_opcode(parsed) != LDNS_PACKET_QUERY) return {};

  const ldns_rr* question = ldns_rr_list_rr(ldns_pkt_question(parsed), 0);
  const Owned<char, std::free> name(ldns_rdf2str(ldns_rr_owner(question)));
  if (!name) return {};
  const ldns_rr_type type = ldns_rr_get_type(question);
  ldns_pkt_set_qr(parsed, true);
  ldns_pkt_set_ra(parsed, true);
  ldns_pkt_set_ad(parsed, false);
  ldns_pkt_set_rcode(parsed, LDNS_RCODE_NOERROR);
  Fill(parsed, question, resolve(name.get(), type == LDNS_RR_TYPE_AAAA || type == LDNS_RR_TYPE_HTTPS));

  uint8_t* wire = nullptr;
  size_t size = 0;
  if (ldns_pkt2wire(&wire, parsed, &size) != LDNS_STATUS_OK) return {};
  const Owned<uint8_t, std::free> owned(wire);
  return {reinterpret_cast<const char*>(wire), size};
}

}  // namespace cordon::gateway
