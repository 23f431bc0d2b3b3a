#pragma once

#include <span>

#include "common/http/exchange.h"
#include "server/api/service.h"
#include "server/base/api_error.h"

namespace cordon::server {

struct PageItem {
  std::string cursor;
  std::function<json::value()> describe;
};

// One request to the server itself.
struct ApiCall {
  Service& service;
  Exchange& exchange;
  TenantPtr tenant;
  std::vector<std::string> parameters;  // What the route's stars stand for.
  std::map<std::string, std::string> query;
  json::value body;
  bool is_from_node = false;

  // The one that the first star names.
  SandboxPtr sandbox(bool may_have_ended = false) const {
    return service.sandboxes.Find(*tenant, parameters.at(0), may_have_ended);
  }
  // Throws if it is given and is no whole number.
  std::optional<uint64_t> QueryCount(const std::string& name) const;
  // Throws if `limit` is out of range.
  uint64_t PageLimit() const;
  // Sends a page of the items, as `limit` and `nextToken` ask. Their cursors ascend.
  Task<> RespondWithPage(std::vector<PageItem> items);
  Task<> Respond(const json::value& answer, int status = 200);
  Task<> RespondEmpty() { return Respond(nullptr, 204); }
  // Streams the request's body to a file. The key's other uploads take from the same room meanwhile.
  Task<> ReceiveInto(int file, uint64_t limit);
};

enum class Body : uint8_t { kJson, kStreamed };

struct ApiRoute {
  std::string_view pattern;  // A method and a path, in which a star stands for one segment.
  Task<> (*handle)(ApiCall&);
  // For a route that takes a token of its own in place of a key. It gives null for a wrong one.
  TenantPtr (*identify)(ApiCall&) = nullptr;
  Body body = Body::kJson;
};

std::span<const ApiRoute> SandboxRoutes();
std::span<const ApiRoute> TemplateRoutes();
std::span<const ApiRoute> VolumeRoutes();
std::span<const ApiRoute> CordonRoutes();

// What the stars stand for. Unset if it does not match.
std::optional<std::vector<std::string>> MatchRoute(std::string_view pattern, const Request& request);
// For a page: the newest first, unless it `ascends`.
std::string CursorOf(int64_t time_ms, const std::string& id, bool ascends = false);
Reply JsonReply(int status, const json::value& body);

}  // namespace cordon::server
