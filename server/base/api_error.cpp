#include "server/base/api_error.h"

#include "common/http/message.h"
#include "common/protocol/replies.h"

namespace cordon::server {

ApiError ApiError::Of(const std::exception& thrown) {
  if (const auto* known = dynamic_cast<const ApiError*>(&thrown)) return *known;
  if (const auto* http = dynamic_cast<const HttpError*>(&thrown)) return {http->status(), http->what()};
  const Failure failure = Failure::Of(thrown);
  if (IsLackOfRoom(failure.code)) return {429, "the host has no room for that now"};
  switch (failure.code) {
    case Code::kCannotSave:
      return {409, failure.message};
    case Code::kCannotRestore:
      return {409, "the saved memory does not suit this host any more; start it from its files"};
    default:
      return {500, fmt::format("the server failed ({}); its log has the cause", NameOf(failure.code))};
  }
}

}  // namespace cordon::server
