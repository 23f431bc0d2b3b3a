#include "gateway/egress/hello.h"

#include <algorithm>

#include "common/base/text.h"
#include "gateway/core/cursor.h"
#include "gateway/core/limits.h"

namespace cordon::gateway {
namespace {

using Kind = Hello::Kind;

// A second name is malformed: the server might use the one that was not checked.
Hello ReadClientHello(Cursor hello) {
  hello.Take(2 + 32);           // The version and the random.
  hello.TakeLengthPrefixed(1);  // The session.
  hello.TakeLengthPrefixed(2);  // The ciphers.
  hello.TakeLengthPrefixed(1);  // The compressions.
  Cursor extensions(hello.empty() ? "" : hello.TakeLengthPrefixed(2));
  Hello read{Kind::kTls};
  while (!extensions.empty()) {
    const size_t type = extensions.Number(2);
    Cursor extension(extensions.TakeLengthPrefixed(2));
    if (type != 0) continue;
    Cursor names(extension.TakeLengthPrefixed(2));
    if (names.Number(1) != 0 || !read.server_name.empty()) return {Kind::kMalformed};
    read.server_name = names.TakeLengthPrefixed(2);
    if (read.server_name.empty() || names.Overran() || !names.empty() || !extension.empty())
      return {Kind::kMalformed};
  }
  return hello.Overran() || extensions.Overran() || !hello.empty() ? Hello{Kind::kMalformed} : read;
}

// The hello may be spread over many records.
Hello ReadTls(Cursor records) {
  for (std::string handshake; !records.empty();) {
    if (records.Number(1) != 22) return {Kind::kMalformed};
    records.Take(2);
    handshake += records.TakeLengthPrefixed(2);
    if (records.Overran()) break;
    Cursor message(handshake);
    const size_t type = message.Number(1);
    const std::string_view body = message.TakeLengthPrefixed(3);
    if (!message.Overran()) return type == 1 ? ReadClientHello(Cursor(body)) : Hello{Kind::kMalformed};
  }
  return {};
}

Kind KindOfText(std::string_view bytes) {
  if (bytes.starts_with("SSH-")) return Kind::kSsh;
  // Servers skip empty lines before a request.
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
  const std::string_view line = bytes.substr(0, bytes.find('\n'));
  if (line.starts_with("PRI * HTTP/2")) return Kind::kHttp2;
  if (Lowercase(line).contains("http/1.")) return Kind::kHttp;
  const std::string_view method = line.substr(0, line.find(' '));
  const bool may_be_http =
      line.size() == bytes.size() && std::ranges::all_of(method, [](char c) { return c >= 'A' && c <= 'Z'; });
  return may_be_http ? Kind::kIncomplete : Kind::kOther;
}

}  // namespace

Hello ReadHello(std::string_view bytes) {
  const bool is_tls = bytes.starts_with("\x16\x03") || bytes == "\x16";
  const Hello hello = is_tls ? ReadTls(Cursor(bytes)) : Hello{KindOfText(bytes)};
  return hello.kind == Kind::kIncomplete && bytes.size() >= limits::kHelloBytes ? Hello{Kind::kMalformed}
                                                                                : hello;
}

}  // namespace cordon::gateway
