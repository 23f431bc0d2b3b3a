#include "server/api/api_call.h"

#include <algorithm>
#include <charconv>

#include "common/base/text.h"

namespace cordon::server {

std::optional<uint64_t> ApiCall::QueryCount(const std::string& name) const {
  if (!query.contains(name)) return std::nullopt;
  const std::string& text = query.at(name);
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    Refuse(400, "{} must be a whole number", name);
  return count;
}

std::string CursorOf(int64_t time_ms, const std::string& id, bool ascends) {
  return fmt::format("{:019}{}", ascends ? time_ms : std::numeric_limits<int64_t>::max() - time_ms, id);
}

Reply JsonReply(int status, const json::value& body) {
  if (status == 204) return {status};
  return {status, {{"Content-Type", "application/json"}}, JsonLine(body)};
}

Task<> ApiCall::Respond(const json::value& answer, int status) {
  return exchange.Respond(JsonReply(status, answer));
}

uint64_t ApiCall::PageLimit() const {
  const uint64_t limit = QueryCount("limit").value_or(100);
  if (limit == 0 || limit > 1000) Refuse(400, "limit must be from 1 to 1000");
  // Another node makes one page of several, and must know whether there is more.
  return is_from_node ? limit + 1 : limit;
}

Task<> ApiCall::RespondWithPage(std::vector<PageItem> items) {
  const uint64_t limit = PageLimit();
  std::erase_if(items, [&](const auto& item) { return item.cursor <= query["nextToken"]; });
  std::ranges::sort(items, {}, &PageItem::cursor);
  json::array page;
  for (size_t i = 0; i < std::min<size_t>(limit, items.size()); ++i) page.push_back(items[i].describe());
  Reply reply = JsonReply(200, page);
  if (items.size() > limit) reply.headers.Add("X-Next-Token", items[limit - 1].cursor);
  return exchange.Respond(std::move(reply));
}

Task<> ApiCall::ReceiveInto(int file, uint64_t limit) {
  const uint64_t before = tenant->bytes_uploaded;
  const auto require_room = [&](uint64_t size) {
    if (size > limit) Refuse(413, "there is room for only {} more", FormatSize(limit));
  };
  require_room(exchange.request().body_size.value_or(0));
  co_await exchange.AcceptBody();
  while (!exchange.client().HasReadBody()) {
    const std::string_view piece = co_await exchange.client().ReadBody();
    tenant->bytes_uploaded += piece.size();
    require_room(tenant->bytes_uploaded - before);
    WriteAll(file, piece, "the upload");
  }
}

std::optional<std::vector<std::string>> MatchRoute(std::string_view pattern, const Request& request) {
  const size_t space = pattern.find(' ');
  if (pattern.substr(0, space) != request.method) return std::nullopt;
  const auto wanted = Split(pattern.substr(space + 1), '/');
  const auto given = Split(request.Path(), '/');
  if (wanted.size() != given.size()) return std::nullopt;
  std::vector<std::string> words;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == "*") words.push_back(PercentDecoded(given[i]));
    if (wanted[i] == "*" ? given[i].empty() : wanted[i] != given[i]) return std::nullopt;
  }
  return words;
}

}  // namespace cordon::server
