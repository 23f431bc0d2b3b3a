#include "init/envd/multipart.h"

#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/http/limits.h"

namespace cordon::envd {
namespace {

// The value of NAME=VALUE or NAME="VALUE", after a semicolon.
std::string ParameterOf(std::string_view header, std::string_view name) {
  for (size_t at = header.find(';'); at != std::string_view::npos; at = header.find(';', at + 1)) {
    const std::string_view rest = Trim(header.substr(at + 1));
    if (!EqualsIgnoringCase(rest.substr(0, name.size() + 1), std::string(name) + "=")) continue;
    const std::string_view value = rest.substr(name.size() + 1);
    if (!value.starts_with('"')) return std::string(value.substr(0, value.find_first_of("; \r")));
    return Replaced(std::string(value.substr(1, value.find('"', 1) - 1)), "%22", "\"");
  }
  return "";
}

}  // namespace

MultipartReader::MultipartReader(std::string_view content_type, Handler handler)
    : handler_(std::move(handler)), delimiter_("\r\n--" + ParameterOf(content_type, "boundary")) {
  if (delimiter_ == "\r\n--") Fail("the form has no boundary");
}

void MultipartReader::Feed(std::string_view bytes) {
  if (!IsDone()) pending_ += bytes;
  while (!IsDone() && (state_ == State::kHeaders ? ReadHeaders() : ReadToDelimiter())) {
  }
}

bool MultipartReader::ReadToDelimiter() {
  const auto* found = static_cast<const char*>(
      memmem(pending_.data(), pending_.size(), delimiter_.data(), delimiter_.size()));
  const size_t size =
      found ? found - pending_.data() : pending_.size() - std::min(pending_.size(), delimiter_.size());
  if (state_ == State::kBody) handler_.take({pending_.data(), size});
  pending_.erase(0, size + (found ? delimiter_.size() : 0));
  if (found) state_ = State::kHeaders;
  return found != nullptr;
}

bool MultipartReader::ReadHeaders() {
  if (pending_.starts_with("--")) state_ = State::kDone;
  const size_t end = pending_.find("\r\n\r\n");
  if (IsDone()) return false;
  if (std::min(end, pending_.size()) > limits::kHeadBytes) Fail("a part of the form has too many headers");
  if (end == std::string::npos) return false;
  handler_.begin(ParameterOf(std::string_view(pending_).substr(0, end), "filename"));
  pending_.erase(0, end + 4);
  state_ = State::kBody;
  return true;
}

}  // namespace cordon::envd
