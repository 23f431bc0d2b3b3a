#include "tests/fuzz/targets.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include <boost/asio/io_context.hpp>

#include "cli/commands/audit.h"
#include "cli/tty/escape_filter.h"
#include "client/authoring/review.h"
#include "client/authoring/suggest.h"
#include "client/authoring/text.h"
#include "client/changes/first_format.h"
#include "client/image/devcontainer.h"
#include "client/image/sif.h"
#include "client/journal/journal.h"
#include "client/policy/file.h"
#include "client/runs/output_filter.h"
#include "client/workspace/survey.h"
#include "common/host/host_key.h"
#include "common/http/inflater.h"
#include "common/http/parser.h"
#include "common/llm/provider.h"
#include "common/protocol/channel.h"
#include "common/protocol/gateway.h"
#include "common/protocol/init.h"
#include "common/stored/record.h"
#include "common/stored/report.h"
#include "common/sys/checksum.h"
#include "gateway/core/event_stream.h"
#include "gateway/core/frame_masker.h"
#include "gateway/core/grpc_masker.h"
#include "gateway/core/http2_session.h"
#include "gateway/egress/dns.h"
#include "gateway/egress/hello.h"
#include "gateway/egress/request.h"
#include "gateway/git/pack.h"
#include "gateway/git/push.h"
#include "gateway/git/ssh_bridge.h"
#include "gateway/llm/meter.h"
#include "gateway/llm/request_body.h"
#include "init/envd/call.h"
#include "init/envd/multipart.h"
#include "launcher/shared/inspector_protocol.h"
#include "launcher/shared/supervisor_protocol.h"
#include "launcher/supervisor/alarms.h"
#include "launcher/supervisor/grants.h"
#include "launcher/supervisor/tally.h"
#include "server/api/api_call.h"
#include "server/api/requests.h"
#include "server/base/narrowing.h"

namespace cordon {
namespace {

void MustHold(bool holds) {
  if (!holds) std::abort();
}

// The first byte says where the rest is cut, as the network might.
template <class Take>
void InPieces(std::string_view bytes, Take take) {
  const size_t size = bytes.empty() ? 1 : 1 + static_cast<uint8_t>(bytes[0]);
  for (size_t at = 1; at < bytes.size(); at += size) take(bytes.substr(at, size));
}

void ParseAll(HttpParser& parser, std::string_view bytes) {
  std::string unread;
  InPieces(bytes, [&](std::string_view piece) {
    std::span<char> rest = unread += piece;
    for (size_t before = 0; !parser.IsDone() && std::exchange(before, rest.size()) != rest.size();)
      parser.Parse(rest);
    unread.erase(0, unread.size() - rest.size());
  });
}

void FuzzHttp(std::string_view bytes) {
  if (bytes.substr(std::min<size_t>(bytes.size(), 1)).starts_with("HTTP")) {
    Response response;
    ParseAll(*HttpParser::ForResponse(response, false), bytes);
    return;
  }
  Request request;
  ParseAll(*HttpParser::ForRequest(request), bytes);
  MustHold(!request.target.contains('\n') && !request.target.contains(' '));
  gateway::TakeOrigin(request, {});
  if (Permits({.paths = {"/a/**"}}, request.method, request.Path()))
    MustHold(request.target.starts_with("/a") && !request.Path().contains("/../"));
  if (gateway::SwapPlaceholder(request.headers, {}, {"token", "secret"}))
    MustHold(request.headers.Get("authorization") == "Bearer secret");
  gateway::RefuseOverrides(request);
}

void FuzzReply(std::string_view bytes) {
  gateway::Masker masker({"abababab"});
  std::string masked;
  InPieces(bytes, [&](std::string_view piece) { masked += masker.Feed(piece); });
  MustHold(!masked.append(masker.Finish()).contains("abababab"));
  Inflater inflater;
  gateway::FrameMasker frames({"abababab"});
  InPieces(bytes, [&](std::string_view piece) {
    if (bytes[1] != '\x1f') frames.Feed(piece);
    while (bytes[1] == '\x1f' && !inflater.Next(piece).empty()) {
    }
  });
}

void FuzzLlm(std::string_view bytes) {
  std::set<const llm::Dialect*> dialects;
  for (const llm::Provider& provider : llm::Providers()) {
    MatchRoute(provider, {}, "POST", bytes);
    for (const llm::Route& route : provider.routes) {
      if (route.dialect && route.dialect->read_event) dialects.insert(route.dialect);
    }
  }
  using enum gateway::Framing;
  const auto framing = bytes.find('\0') < 2 ? kAwsEventStream : kServerSentEvents;
  for (const llm::Dialect* dialect : dialects) {
    gateway::Meter meter(*dialect, bytes.starts_with('{') ? kWhole : framing, true);
    InPieces(bytes, [&](std::string_view piece) { meter.Feed(piece); });
    meter.Finish();
  }
  if (framing == kAwsEventStream) gateway::EventStreamMasker({"a-secret"}).Feed(bytes.substr(1));
  for (const llm::Dialect* dialect : dialects) {
    gateway::RequestBody body{std::string(bytes)};
    MustHold(body.value() == ParseJson(bytes));  // Another parser reads the same.
    llm::Edits edits;
    try {
      llm::Inspect(*dialect, "m", body.value());
    } catch (const llm::BadRequest&) {
      continue;
    }
    if (dialect->limit_output) dialect->limit_output(body.value(), 2000, edits);
    MustHold(ParseJson(std::move(body).Edited(edits)).is_object());
  }
}

void FuzzGit(std::string_view bytes) {
  gateway::git::Push push;
  gateway::git::PackReader pack(false);
  std::string body;
  bool has_commands = false;
  InPieces(bytes, [&](std::string_view piece) {
    body += piece;
    has_commands = has_commands || push.Parse(body);
    if (has_commands) pack.Parse(std::string_view(body).substr(push.size()));
  });
  for (const auto& update : push.updates())
    gateway::git::TraceAncestry(pack.commits(), update.from, update.to);
  push.Rejection({});
  push.Accepted(body);
}

// The bytes are a query, and also a name server's reply to one.
void FuzzDns(std::string_view bytes) {
  const auto query = gateway::DnsQuery::Parse(bytes);
  if (query)
    MustHold(query->ReplyWith(1).size() <= 512 && !query->Refusal(NormalHost(query->name())).empty());
  using std::string_view_literals::operator""sv;
  const auto for_text = gateway::DnsQuery::Parse("id\1\0\0\1\0\0\0\0\0\0\1a\0\0\20\0\1"sv);
  MustHold(for_text->ReplyFrom(bytes, true).size() <= 512);
}

void FuzzGrpc(std::string_view bytes) {
  gateway::GrpcMasker masker({"abababab"});
  InPieces(bytes, [&](std::string_view piece) { masker.Feed(piece); });
  masker.Finish();
}

Task<> EchoStream(std::unique_ptr<gateway::Http2Stream> stream) {
  const Request request = stream->TakeRequest();
  MustHold(!request.target.contains(' ') && !request.target.contains('\n'));
  const std::string body = co_await stream->ReadWholeBody(kMiB);
  Response response;
  response.headers = request.headers.EndToEnd();
  response.body_size = body.size();
  stream->Begin(response, false);
  stream->SetTrailers(response.headers);
  stream->End(body);
  co_await stream->Write("");
}

Task<> FetchOverStream(std::unique_ptr<gateway::Http2Stream> stream) {
  Request request;
  request.method = "GET";
  request.target = "/";
  request.headers.Add("Host", "a");
  stream->Begin(request);
  co_await stream->Write("");
  co_await stream->ReadResponse(false);
  co_await stream->ReadWholeBody(kMiB);
}

// Gives `start` a stream from a peer that sends the bytes, and runs its tasks to their ends.
void WithPeer(std::string_view bytes, const std::function<void(const Executor&, Stream)>& start) {
  asio::io_context loop;
  auto [ours, theirs] = MakeSocketPair();
  WriteAll(*theirs, bytes.substr(0, 32 * kKiB), "the socket");
  shutdown(*theirs, SHUT_WR);
  fcntl(*ours, F_SETFL, O_NONBLOCK);
  start(loop.get_executor(), Stream(loop.get_executor(), std::move(ours), std::chrono::seconds(1)));
  loop.poll();
}

// A client's frames if they start with its preface, and otherwise a server's.
void FuzzHttp2(std::string_view bytes) {
  WithPeer(bytes, [&](const Executor& executor, Stream peer) {
    gateway::Http2Session::OnRequest echo = [executor](auto stream) {
      Detach(executor, EchoStream(std::move(stream)));
    };
    if (!bytes.starts_with("PRI")) echo = nullptr;
    const auto session = std::make_shared<gateway::Http2Session>(executor, std::move(peer), echo);
    if (!echo) Detach(executor, FetchOverStream(session->NewStream()));
    Detach(executor, gateway::Http2Session::Run(session));
  });
}

Task<> BridgeWithMemory(Stream peer, gateway::git::SshCommand command,
                        std::function<Task<>(Exchange&)> serve) {
  gateway::Memory memory(co_await asio::this_coro::executor);
  co_await gateway::git::BridgeSsh(std::move(peer), std::move(command), memory, std::move(serve));
}

// The ssh shim's query, a line break, and then what git sends. The server replies with each request's body.
void FuzzSsh(std::string_view bytes) {
  const auto command = gateway::git::SshCommand::FromQuery(bytes.substr(0, bytes.find('\n')));
  if (!command) return;
  const auto serve = [is_new = !command->protocol.empty()](Exchange& exchange) -> Task<> {
    Reply reply;
    reply.body = co_await exchange.ReadWholeBody(kMiB);
    if (exchange.request().method == "GET")
      reply.body = is_new ? "000eversion 2\n0000" : "000e# service=00000000";
    co_await exchange.Respond(std::move(reply));
  };
  WithPeer(bytes.substr(bytes.find('\n') + 1), [&](const Executor& executor, Stream peer) {
    Detach(executor, BridgeWithMemory(std::move(peer), *command, serve));
  });
}

// What has passed the filter passes it again unchanged, so dropping one sequence never makes another.
void FuzzTerminal(std::string_view bytes) {
  cli::EscapeFilter filter;
  std::string passed;
  InPieces(bytes, [&](std::string_view piece) { passed += filter.Feed(piece); });
  MustHold(cli::EscapeFilter().Feed(passed) == passed && !passed.contains("\x1b]52") &&
           !passed.contains("\x1b[21t"));
}

void FuzzEnvd(std::string_view bytes) {
  // However it is cut, a form has the same parts.
  const auto parts_of = [](auto feed) {
    std::string parts;
    envd::MultipartReader form("multipart/form-data; boundary=b",
                               {[&](const std::string& name) { parts += "\n" + name + "\n"; },
                                [&](std::string_view piece) { parts += piece; }});
    feed(std::bind_front(&envd::MultipartReader::Feed, &form));
    return form.IsDone() ? parts : "";
  };
  if (bytes.size() < 2) return;
  if (bytes[1] != '\0') {
    MustHold(parts_of([&](auto take) { InPieces(bytes, take); }) ==
             parts_of([&](auto take) { take(bytes.substr(1)); }));
    return;
  }
  std::string unread;
  InPieces(bytes, [&](std::string_view piece) {
    unread += piece;
    while (const auto frame = envd::TakeFrame(unread)) ParseJson(*frame);
  });
}

// A request's host, target and body, a line each.
void FuzzServer(std::string_view bytes) {
  auto lines = Split(bytes, '\n');
  lines.resize(3);
  server::PortAddress::Parse(lines[0]);
  Request request;
  request.method = "POST";
  request.target = lines[1];
  server::MatchRoute("POST /sandboxes/*/fork", request);
  if (auto query = ParseQuery(request.Query()); query.contains("startedAfter"))
    server::ReadTime(query["startedAfter"]);

  server::Tenant tenant;
  tenant.policy = client::ParsePolicy({.folder = "/p"}, "[[allow]]\nhost = '*.a.test'", "p.toml");
  const server::SandboxRecord wanted = server::ReadNewSandbox(ParseJson(lines[2]), tenant, {});
  Policy narrowed = tenant.policy;
  wanted.setup.narrowing.ApplyTo(narrowed);
  MustHold(narrowed.limits.memory <= tenant.policy.limits.memory &&
           wanted.timeout_ms <= tenant.policy.limits.timeout_ms);
  for (const auto& rule : narrowed.allow) MustHold(rule.host.ends_with(".a.test"));
}

void FuzzHello(std::string_view bytes) { NormalHost(gateway::ReadHello(bytes).server_name); }

// Gives `take` each message that the bytes make on a channel.
template <class Messages>
void AsFrames(std::string_view bytes, const std::function<void(Messages&)>& take) {
  auto [ours, theirs] = MakeSocketPair();
  WriteAll(*std::exchange(theirs, {}), bytes.substr(0, 32 * kKiB), "the channel");
  for (Channel<Messages, Messages> channel(std::move(ours), "the peer");
       auto incoming = channel.TryReceive();)
    take(incoming->message);
}

// One message of any channel whose reader has more privilege than its writer.
void FuzzControl(std::string_view bytes) {
  using Messages =
      boost::mp11::mp_unique<boost::mp11::mp_append<ToLauncher, ToSupervisor, ControlRequest, FromGateway,
                                                    launcher::ToMonitor, launcher::FromInspector>>;
  const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(bytes.size()));
  AsFrames<Messages>(std::string(length.begin(), length.end()).append(bytes), [](const Messages& message) {
    RunEnded summary;
    if (const auto* run = std::get_if<RunRequest>(&message)) Validate(run->policy);
    if (const auto* grant = std::get_if<Grant>(&message))
      launcher::Describe(launcher::Grants().Add(*grant, {}));
    if (const auto* refusal = std::get_if<Refusal>(&message)) launcher::Tally(*refusal, summary);
    if (const auto* call = std::get_if<LlmCall>(&message)) launcher::Tally(*call, summary);
    JsonLine(ReportOf(summary));
  });
}

// What a sandbox can send: trace points, output, and the frames of its init's channel.
void FuzzSandbox(std::string_view bytes) {
  uint32_t lost = 0;
  if (const auto act = launcher::ParseTracePoint(bytes, lost)) launcher::FindAlarm({}, *act);
  static const auto kShapes = std::make_shared<client::CredentialShapes>(std::vector<std::string>());
  client::OutputFilter filter(kShapes);
  size_t passed = 0;
  InPieces(bytes, [&](std::string_view piece) { passed += filter.Feed(piece).size(); });
  MustHold(bytes.empty() || passed + filter.Flush().size() == bytes.size() - 1);

  AsFrames<FromInit>(bytes, [](const FromInit& /*message*/) {});
}

void FuzzPolicy(std::string_view bytes) {
  const Policy policy = client::ParsePolicy({}, bytes, "/nowhere/p.toml");
  client::PolicyWarnings(policy);
  client::PolicyToml(policy);
  Validate(policy);
}

void FuzzRecord(std::string_view bytes) {
  static const HostKey kKey = HostKey::FromPublicPem(
      "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=\n-----END "
      "PUBLIC KEY-----\n");
  VerifyRecord(bytes, kKey);
  MustHold(FindRecordEnd(bytes).bytes <= bytes.size());
  const auto lines = ParseRecord(bytes);
  for (const json::value& line : lines) MustHold(!cli::DescribeEvent(line).contains('\033'));
  client::SuggestPolicy(lines);
}

// A list of changes of any version. The checksum is added, or no input would get past it.
void FuzzChanges(std::string_view bytes) {
  const std::string list =
      bytes.starts_with('[') ? std::string(bytes) : fmt::format("{}\n{}", bytes, Checksum(bytes));
  const Fd contents = client::MemoryFile("some contents");
  // No input may lead to a real folder.
  for (TreeChanges& changed :
       client::ReadChanges(list, *contents, [](const std::string& /*path*/) { return std::nullopt; }).trees) {
    changed.tree.path = "/proc/none";
    changed.tree.layers.clear();
    const client::KeptTree tree(std::move(changed), *contents, {}, -1);
    for (const client::Edit& edit : tree.edits()) {
      MustHold(IsPlainPath(edit.path) && !IsInGitDir(edit.path));
      if (edit.after.state.HasContent()) edit.after.TryRead();
      tree.after().HasFiles(edit.path);
    }
  }
}

void FuzzLedger(std::string_view bytes) {
  const Fd contents = client::MemoryFile("some contents");
  for (const auto& [path, applied] : Deserialized<client::Ledger>(bytes).files) {
    const client::KeptTree tree({{"/proc/none"}}, -1, applied, *contents);
    for (const client::Edit& edit : tree.edits()) {
      MustHold(IsPlainPath(edit.path) && !IsInGitDir(edit.path));
      if (edit.before.state.HasContent()) edit.before.TryRead();
    }
  }
}

void FuzzJournal(std::string_view bytes) {
  for (const client::TreeSwap& tree : client::Journal::Parse(bytes).trees) {
    for (const client::PathSwap& swap : tree.paths)
      MustHold(!swap.path.starts_with('/') && !("/" + swap.path + "/").contains("/../"));
  }
}

// A base's stamps, and what git prints of a run's repository.
void FuzzListings(std::string_view bytes) {
  client::ParseRefs(bytes);
  bytes.starts_with("100") ? client::ParseEntries(bytes).size() : client::ParseStamps(bytes).size();
}

void FuzzSif(std::string_view bytes) {
  const Fd file = client::MemoryFile(bytes);
  const Extent root = client::FindSifRoot(*file, "a.sif");
  MustHold(root.offset <= bytes.size() && root.size <= bytes.size() - root.offset);
}

void FuzzDevContainer(std::string_view bytes) {
  const Fd file = client::MemoryFile(bytes);
  const client::DevContainer container({}, PathOf(*file));
  MustHold(!container.image().starts_with('/') && !container.image().starts_with('.'));
  std::map<std::string, std::string> variables;
  container.AddVariables("/work", variables);
  for (const auto& [name, value] : variables) MustHold(!name.contains('='));
  MustHold(container.AfterSetUp({"true"}, "/work", variables).back() == "true");
}

}  // namespace

const std::map<std::string, void (*)(std::string_view)>& FuzzTargets() {
  static const std::map<std::string, void (*)(std::string_view)> kTargets = {
      {"http", FuzzHttp},       {"reply", FuzzReply},
      {"llm", FuzzLlm},         {"git", FuzzGit},
      {"dns", FuzzDns},         {"hello", FuzzHello},
      {"control", FuzzControl}, {"sandbox", FuzzSandbox},
      {"policy", FuzzPolicy},   {"record", FuzzRecord},
      {"changes", FuzzChanges}, {"ledger", FuzzLedger},
      {"journal", FuzzJournal}, {"listings", FuzzListings},
      {"grpc", FuzzGrpc},       {"http2", FuzzHttp2},
      {"ssh", FuzzSsh},         {"terminal", FuzzTerminal},
      {"envd", FuzzEnvd},       {"server", FuzzServer},
      {"sif", FuzzSif},         {"devcontainer", FuzzDevContainer},
  };
  return kTargets;
}

}  // namespace cordon
