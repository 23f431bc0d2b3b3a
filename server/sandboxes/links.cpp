#include "server/sandboxes/links.h"

#include <algorithm>

#include <boost/asio/this_coro.hpp>

#include "client/runs/live_runs.h"
#include "common/policy/guest.h"
#include "server/base/api_error.h"

namespace cordon::server {
namespace {

constexpr std::chrono::seconds kIdleLinkLimit{1};
constexpr size_t kMostIdleLinks = 256;
constexpr std::chrono::seconds kEnvdLimit{90};

// Unset if the connection closes unanswered.
Task<std::optional<Response>> TryToAsk(HttpConnection& envd, const Request& request, std::string_view body) {
  try {
    envd.Begin(request);
    envd.End(body);
    co_await envd.Write("");
    co_return co_await envd.ReadResponse(false);
  } catch (const Error&) {
    co_return std::nullopt;
  }
}

}  // namespace

Task<Link> Links::Open(std::string run, uint16_t port) {
  while (port == guest::kEnvdPort) {
    const auto kept = std::ranges::find(idle_, run, &Link::run);
    if (kept == idle_.end()) break;
    Link link = std::move(*kept);
    idle_.erase(kept);
    if (link.http->stream().IsQuiet()) co_return link;
  }
  client::RunControl control = co_await client::ConnectToRun(instance_, run);
  std::pair<Fd, Fd> data = MakeSocketPair();
  std::pair<Fd, Fd> keep_awake = MakeSocketPair();
  Check(fcntl(*data.first, F_SETFL, O_NONBLOCK), "unblock a socket");
  control.Require().Post(Splice{"", port}, {*data.second, *keep_awake.second});
  const Executor executor = co_await asio::this_coro::executor;
  Link link;
  link.run = std::move(run);
  link.keep_awake = std::move(keep_awake.first);
  link.http = std::make_unique<HttpConnection>(Stream(executor, std::move(data.first), kEnvdLimit));
  co_return link;
}

void Links::Keep(Link link) {
  if (!link.http->HasReadBody() || !link.http->KeepsAlive() || link.http->HasUnreadBytes()) return;
  link.idle_since = Clock::now();
  link.http->stream().SetIdleLimit(kEnvdLimit);
  idle_.push_front(std::move(link));
  if (idle_.size() > kMostIdleLinks) idle_.pop_back();
}

void Links::CloseIdle() {
  idle_.remove_if([now = Clock::now()](const Link& link) { return link.idle_since + kIdleLinkLimit < now; });
}

void Links::CloseAllTo(const std::string& run) {
  idle_.remove_if([&](const Link& link) { return link.run == run; });
}

Task<json::value> Links::AskEnvd(std::string run, std::string method, std::string path, std::string body) {
  Request request;
  request.method = std::move(method);
  request.target = std::move(path);
  request.headers.Add("Host", "envd");
  request.body_size = body.size();
  const auto deadline = After(kEnvdLimit);
  for (std::chrono::milliseconds wait(4); Clock::now() < deadline; wait += wait / 4) {
    Link link = co_await Open(run, guest::kEnvdPort);
    const std::optional<Response> response = co_await TryToAsk(*link.http, request, body);
    if (response) {
      const std::string text = co_await link.http->ReadWholeBody(kMiB);
      Keep(std::move(link));
      json::value answer = ParseJson(text);
      if (response->status >= 300)
        Refuse(response->status == 501 ? 501 : 502, "{}", TextOf(Field(answer, "message")));
      co_return answer;
    }
    co_await Sleep(wait);
  }
  Refuse(502, "the sandbox's envd does not answer");
}

}  // namespace cordon::server
