// What Cordon serves beside E2B's API, as openapi.json describes it, and MCP.
#include <algorithm>

#include "client/policy/host_rules.h"
#include "client/runs/live_runs.h"
#include "client/runs/records.h"
#include "common/policy/rules.h"
#include "server/api/api_call.h"
#include "server/api/relay.h"
#include "server/api/requests.h"
#include "server/mcp/session.h"
#include "server/sandboxes/review.h"

namespace cordon::server {
namespace {

constexpr std::string_view kOpenApi =
#include "openapi.json.inc"
    ;
// After its last call.
constexpr uint64_t kMcpSessionSeconds = 3900;

Task<> RespondWithText(ApiCall& call, std::string text) {
  return call.exchange.Respond({200, {{"Content-Type", "text/plain; charset=utf-8"}}, std::move(text)});
}

std::string LatestRunOf(const ApiCall& call) {
  const std::string& run = call.sandbox(true)->record.run;
  if (run.empty()) Refuse(409, "the sandbox has not run since it left its last node");
  return run;
}

Task<> GetOpenApi(ApiCall& call) { return call.Respond(ParseJson(kOpenApi)); }

Task<> GetDiff(ApiCall& call) {
  std::string patch = co_await PatchOf(call.service.sandboxes, *call.tenant, LatestRunOf(call), 16 * kMiB);
  co_await RespondWithText(call, std::move(patch));
}

Task<> StreamRecord(Downstream& tenant, client::LineReader& record) {
  for (bool is_first = true;; is_first = false) {
    std::vector<std::string> lines = co_await record.Read();
    if (lines.empty()) break;
    if (is_first) {  // The policy names the host's files and variables.
      json::value start = ParseJson(lines.front());
      start.as_object().erase("policy");
      lines.front() = ToJson(start);
    }
    const std::string text = Join(lines, "\n") + "\n";
    co_await tenant.Write(text);
  }
  tenant.End("");
  co_await tenant.Write("");
}

Task<> GetRecord(ApiCall& call) {
  auto record = co_await client::LineReader::Open(call.service.sandboxes.instance(), LatestRunOf(call),
                                                  OpenStored::Part::kRecord, call.query["follow"] == "true");
  Response response;
  response.headers.Add("Content-Type", "application/x-ndjson");
  response.body_size.reset();
  call.exchange.BeginResponse(response);
  co_await Race(StreamRecord(call.exchange.client(), record.value()), FailOnHangUp(call.exchange.client()));
}

Task<> GetReport(ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox(true);
  if (sandbox->record.state == State::kRunning)
    Refuse(409, "the sandbox is running, so it has no report yet");
  const json::object report =
      co_await client::WaitForRun(call.service.sandboxes.instance(), LatestRunOf(call));
  co_await call.Respond(report);
}

Task<RunStatus> StatusOfSandbox(const ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox();
  if (sandbox->record.state != State::kRunning) co_return RunStatus();
  const auto views =
      co_await client::ListLiveRuns(call.service.sandboxes.instance(), true, sandbox->record.run);
  if (!views.at(0).status) Refuse(503, "the sandbox did not answer in time");
  co_return *views[0].status;
}

Task<> GetApprovals(ApiCall& call) {
  const RunStatus status = co_await StatusOfSandbox(call);
  json::array hosts;
  if (!status.asking.empty()) hosts.emplace_back(status.asking);
  co_await call.Respond(hosts);
}

Task<> GetGrants(ApiCall& call) {
  const RunStatus status = co_await StatusOfSandbox(call);
  co_await call.Respond(Encode(status.grants));
}

// A grant has no methods or paths, so it would widen a rule that has.
Grant ApprovalOf(const ApiCall& call) {
  Policy policy = call.tenant->policy;
  call.sandbox()->record.setup.narrowing.ApplyTo(policy);
  client::HostSpec asked;
  try {
    asked = client::HostSpec::Parse(ReadText(call.body, "host"));
  } catch (const Error& error) {
    Refuse(400, "{}", error.what());
  }
  for (const AllowRule& rule : policy.allow) {
    const bool is_limited = rule.IsNarrow() || rule.uses || rule.from_ms || rule.until_ms;
    if (!rule.ask || is_limited || asked.host.contains('*') || !Covers(rule, {asked.host, asked.port}))
      continue;
    Grant grant{.once = ReadFlag(call.body, "once").value_or(false)};
    grant.allow.push_back({asked.host, asked.port ? std::vector{*asked.port} : rule.ports, rule.is_private});
    return grant;
  }
  Refuse(403, "only a host that the key's policy has with `ask`, and no other limit, can be granted");
}

Task<> ChangeSandboxGrants(ApiCall& call) {
  Grant grant;
  grant.revoked = true;
  if (call.exchange.request().method == "POST") grant = ApprovalOf(call);
  co_await client::ChangeGrants(call.service.sandboxes.instance(), call.sandbox()->record.run, grant);
  co_await GetGrants(call);
}

Task<> GetMetrics(ApiCall& call) {
  std::map<State, uint64_t> counts = {{State::kRunning, 0}, {State::kPaused, 0}};
  for (const auto& [id, sandbox] : call.service.sandboxes.all()) {
    if (sandbox->record.key_id == call.tenant->key.id && sandbox->record.state != State::kEnded)
      ++counts[sandbox->record.state];
  }
  std::string text =
      "# HELP cordon_server_sandboxes This key's sandboxes.\n# TYPE cordon_server_sandboxes gauge\n";
  for (const auto& [state, count] : counts)
    text += fmt::format("cordon_server_sandboxes{{state=\"{}\"}} {}\n", NameOf(state), count);
  text +=
      "# HELP cordon_server_requests_total This key's requests.\n# TYPE cordon_server_requests_total "
      "counter\n";
  for (const auto& [of, count] : call.service.answers) {
    if (of.first == call.tenant->key.id)
      text += fmt::format("cordon_server_requests_total{{status=\"{}\"}} {}\n", of.second, count);
  }
  return RespondWithText(call, std::move(text));
}

// A session is its first sandbox, so it outlives the server too.
SandboxPtr SessionOf(const ApiCall& call) {
  const std::string id(call.exchange.request().headers.Get("mcp-session-id"));
  if (id.empty()) Refuse(400, "the request has no Mcp-Session-Id; initialize gives one");
  SandboxPtr sandbox = call.service.sandboxes.Find(*call.tenant, id);
  if (sandbox->record.mcp_session.empty()) Refuse(404, "the session was not found");
  return sandbox;
}

Task<> AnswerMcp(ApiCall& call) {
  SandboxPtr sandbox;
  if (Field(call.body, "method") == "initialize") {
    SandboxRecord wanted;
    wanted.mcp_session = RandomHex(8);
    wanted.timeout_ms = ReadTimeout(nullptr, *call.tenant, kMcpSessionSeconds);
    const Template base = call.service.templates.Find(*call.tenant, "base");
    wanted.setup = base.setup;
    sandbox = co_await call.service.sandboxes.Create(call.tenant, wanted, base);
  } else {
    sandbox = SessionOf(call);
  }
  McpSession session(call.service.sandboxes, call.service.templates, call.tenant, sandbox);
  const json::value answer = co_await session.Answer(call.body);
  Reply reply = JsonReply(200, answer);
  if (answer.is_null()) reply = Reply{202};
  reply.headers.Add("Mcp-Session-Id", sandbox->record.id);
  co_await call.exchange.Respond(std::move(reply));
}

Task<> EndMcp(ApiCall& call) {
  const std::string session = SessionOf(call)->record.mcp_session;
  co_await call.service.sandboxes.ClaimOfSession(session);
  const std::map<std::string, SandboxPtr> all = call.service.sandboxes.all();
  for (const auto& [id, sandbox] : all) {
    if (sandbox->record.mcp_session == session && sandbox->record.state != State::kEnded)
      co_await call.service.sandboxes.Kill(sandbox);
  }
  co_await call.RespondEmpty();
}

Task<> RefuseMcpStream(ApiCall& /*call*/) { Refuse(405, "the server sends nothing unasked"); }

constexpr auto kCordonRoutes = std::to_array<ApiRoute>({
    {"GET /cordon/v1/openapi.json", GetOpenApi},
    {"GET /cordon/v1/metrics", GetMetrics},
    {"GET /cordon/v1/sandboxes/*/diff", GetDiff},
    {"GET /cordon/v1/sandboxes/*/record", GetRecord},
    {"GET /cordon/v1/sandboxes/*/report", GetReport},
    {"GET /cordon/v1/sandboxes/*/approvals", GetApprovals},
    {"GET /cordon/v1/sandboxes/*/grants", GetGrants},
    {"POST /cordon/v1/sandboxes/*/grants", ChangeSandboxGrants},
    {"DELETE /cordon/v1/sandboxes/*/grants", ChangeSandboxGrants},
    {"POST /mcp", AnswerMcp},
    {"DELETE /mcp", EndMcp},
    {"GET /mcp", RefuseMcpStream},
});

}  // namespace

std::span<const ApiRoute> CordonRoutes() { return kCordonRoutes; }

}  // namespace cordon::server
