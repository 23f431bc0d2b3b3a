#include <fcntl.h>

#include <thread>
#include <utility>

#include <boost/asio/io_context.hpp>

#include "common/http/parser.h"
#include "common/http/stream.h"
#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Feeds a request in pieces of `step` bytes, as a connection would, and returns its body.
std::string BodyOf(std::string_view wire, size_t step = 1 << 20) {
  Request head;
  const auto parser = HttpParser::ForRequest(head);
  std::string buffer;
  std::string body;
  while (!parser->IsDone() && !wire.empty()) {
    buffer += wire.substr(0, step);
    wire.remove_prefix(std::min(step, wire.size()));
    std::span<char> unread = buffer;
    for (size_t before = 0; !parser->IsDone() && std::exchange(before, unread.size()) != unread.size();) {
      body += parser->Parse(unread);
    }
    buffer.erase(0, buffer.size() - unread.size());
  }
  if (!parser->IsDone()) parser->ParseEnd();
  EXPECT_EQ(head.headers.Count("trailer-field"), 0);
  return body;
}

TEST(HttpParser, GivesTheSameBodyHoweverItArrives) {
  const std::string wire =
      "POST / HTTP/1.1\r\nTransfer-Encoding: "
      "Chunked\r\n\r\n3;x=y\r\nabc\r\nA\r\n0123456789\r\n0\r\nTrailer-Field: 1\r\n\r\n";
  for (size_t step = 1; step <= wire.size(); ++step) EXPECT_EQ(BodyOf(wire, step), "abc0123456789") << step;
}

TEST(HttpParser, RefusesAmbiguousFraming) {
  for (const std::string headers : {
           "Content-Length: 5\r\nTransfer-Encoding: chunked",
           "Transfer-Encoding: chunked\r\nContent-Length: 5",
           "Content-Length: 5\r\nContent-Length: 6",
           "Content-Length: 5\r\nContent-Length: 5",
           "Content-Length: 5, 5",
           "Content-Length: +5",
           "Content-Length : 5",
           "Transfer-Encoding: gzip, chunked",
           "Transfer-Encoding: identity",
           "Host: a\r\nHost: b",
           "X: a\nContent-Length: 5",
       }) {
    EXPECT_THROW(BodyOf("POST / HTTP/1.1\r\n" + headers + "\r\n\r\n0\r\n\r\n"), HttpError) << headers;
  }
}

TEST(HttpParser, BoundsTheHead) {
  EXPECT_THAT(ErrorOf([] { BodyOf("GET / HTTP/1.1\r\nX: " + std::string(70'000, 'a')); }),
              HasSubstr("64KiB"));
}

TEST(HttpParser, KnowsACutBody) {
  EXPECT_THROW(BodyOf("POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\nabc"), HttpError);
  EXPECT_THROW(BodyOf("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"), HttpError);
}

TEST(Headers, CannotBeMadeToSpanLines) { EXPECT_THROW(Headers().Add("x", "a\r\ny: b"), HttpError); }

Task<> ReadUntilFailure(Stream stream, std::string& got, std::string& error) {
  try {
    for (char byte = 0;; got += byte) co_await stream.ReadSome({&byte, 1});
  } catch (const Error& failure) {
    error = failure.what();
  }
}

TEST(Stream, TimesIdlenessAndNotTheTotal) {
  asio::io_context loop;
  auto [near, far] = MakeSocketPair();
  fcntl(*near, F_SETFL, O_NONBLOCK);
  const std::jthread trickle([fd = *far] {
    for (int i = 0; i < 30; ++i, std::this_thread::sleep_for(50ms)) WriteAll(fd, "x", "a byte");
  });
  std::string got;
  std::string error;
  Detach(loop.get_executor(), ReadUntilFailure({loop.get_executor(), std::move(near), 1s}, got, error));
  loop.run();
  EXPECT_EQ(got.size(), 30);
  EXPECT_EQ(error, "nothing moved for 1s");
}

}  // namespace
}  // namespace cordon::gateway
