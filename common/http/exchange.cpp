#include "common/http/exchange.h"

#include <openssl/crypto.h>

#include "common/base/text.h"
#include "common/http/limits.h"

namespace cordon {

bool Exchange::IsAwaitingContinue() const {
  return !continued_ && !client_->HasReadBody() && request_.headers.Lists("expect", "100-continue");
}

Task<> Exchange::AcceptBody() {
  if (!IsAwaitingContinue()) co_return;
  continued_ = true;
  client_->Begin(Response{100}, false);
  co_await client_->Write("");
}

Task<std::string> Exchange::ReadWholeBody(size_t limit) {
  if (request_.body_size > limit) {
    throw HttpError(RefusalCode::kRequestTooLarge,
                    fmt::format("the body is larger than {}", FormatSize(limit)));
  }
  co_await AcceptBody();
  co_return co_await client_->ReadWholeBody(limit);
}

void Exchange::BeginResponse(Response response) {
  if (is_last_ && response.status != 101) response.headers.Set("Connection", "close");
  responded_ = true;
  status_ = response.status;
  client_->Begin(response, request_.method == "HEAD");
}

Task<> Exchange::Respond(Reply reply) {
  if (responded_) Fail(Code::kConnectionFailed, "a response has begun");
  BeginResponse({reply.status, std::move(reply.headers), reply.body.size()});
  if (request_.method == "HEAD") reply.body.clear();
  client_->End(reply.body);
  co_await client_->Write("");
}

Stream Exchange::TakeOver() {
  if (!connection()) Fail(Code::kProtocolError, "only HTTP/1 can switch protocols");
  responded_ = taken_over_ = true;
  return connection()->stream();
}

Task<bool> Exchange::Finish() {
  if (taken_over_ || IsAwaitingContinue()) co_return false;
  // Closing on unread bytes would reset the connection, and the client could lose the answer with it.
  for (size_t drained = 0; !client_->HasReadBody();) {
    drained += (co_await client_->ReadBody()).size();
    if (drained > limits::kDrainedBytes) co_return false;
  }
  co_return !is_last_;
}

bool IsToken(std::string_view offered, std::string_view token) {
  return offered.size() == token.size() && CRYPTO_memcmp(offered.data(), token.data(), token.size()) == 0;
}

std::string_view BearerOf(const Headers& headers) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view value = headers.Get("authorization");
  return EqualsIgnoringCase(value.substr(0, kScheme.size()), kScheme) ? value.substr(kScheme.size()) : "";
}

}  // namespace cordon
